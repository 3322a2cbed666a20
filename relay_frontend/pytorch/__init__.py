"""The PyTorch frontend: the only part of the package that imports torch."""

import warnings

from relay_frontend.extras import naming_extras

with naming_extras():
    import torch
    from packaging.version import Version

_NEWEST_TESTED = Version("2.14")

if Version(torch.__version__).release[:2] > _NEWEST_TESTED.release:
    warnings.warn(
        f"topi-ext is tested with torch up to {_NEWEST_TESTED}, and this is {torch.__version__}; "
        f"check each model with `verify`, or install 'torch=={_NEWEST_TESTED}.*'",
        stacklevel=2,
    )
