"""Loading generated code with TVM's runtime alone."""

import contextlib
import ctypes
import functools
import importlib.metadata
import sys
import tempfile
from collections.abc import Iterator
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

    with library_file(code) as path:
        return tvm_ffi.load_module(path, keep_module_alive=False)


@contextlib.contextmanager
def library_file(code: bytes) -> Iterator[str]:
    """The dynamic loader knows a library by its path, so each gets a new one."""
    with tempfile.NamedTemporaryFile(prefix="topi-ext-", suffix=".so") as file:
        file.write(code)
        file.flush()
        yield file.name


def _import_ffi_alone() -> None:
    """tvm_ffi imports these wherever they are installed, which takes seconds, mostly in vain."""
    hidden = [name for name in ("torch", "ml_dtypes") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import tvm_ffi  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]
