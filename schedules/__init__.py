"""How kernels run: rules that turn declarations into loops, and the knobs that they offer.

The names in `__init__.pyi` are imported on first use, so that the runtime can use
`schedules.host` without the compiler.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
