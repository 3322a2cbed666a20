"""The saved file, and running it. Nothing here imports PyTorch or TVM's compiler."""

import sys


def _import_ffi_alone() -> None:
    """tvm_ffi imports these wherever they are installed, which takes seconds, mostly in vain."""
    hidden = [name for name in ("torch", "ml_dtypes") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import tvm_ffi  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]


_import_ffi_alone()
