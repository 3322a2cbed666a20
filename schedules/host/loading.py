"""Loading generated code with TVM's runtime alone."""

import ctypes
import functools
import importlib.metadata
import sys
import tempfile
from typing import Any


@functools.cache
def load_tvm_runtime(name: str = "libtvm_runtime.so") -> ctypes.CDLL:
    """One of TVM's runtime libraries; `import tvm` would load the compiler too, taking seconds."""
    _import_ffi_alone()
    path = importlib.metadata.distribution("apache-tvm").locate_file(f"tvm/lib/{name}")
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def load_library(code: bytes) -> Any:
    load_tvm_runtime()
    import tvm_ffi  # here, since a CPU's model needs none of TVM

    # The dynamic loader knows a library by its path, so each gets a new one.
    with tempfile.NamedTemporaryFile(prefix="topi-ext-", suffix=".so") as file:
        file.write(code)
        file.flush()
        return tvm_ffi.load_module(file.name, keep_module_alive=False)


def _import_ffi_alone() -> None:
    """tvm_ffi imports these wherever they are installed, which takes seconds, mostly in vain."""
    hidden = [name for name in ("torch", "ml_dtypes") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import tvm_ffi  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]
