"""Loading generated code with TVM's runtime alone."""

import ctypes
import functools
import importlib.metadata
import tempfile
from typing import Any


@functools.cache
def load_tvm_runtime(name: str = "libtvm_runtime.so") -> ctypes.CDLL:
    """One of TVM's runtime libraries; `import tvm` would load the compiler too, taking seconds."""
    path = importlib.metadata.distribution("apache-tvm").locate_file(f"tvm/lib/{name}")
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def load_library(code: bytes) -> Any:
    import tvm_ffi  # here, since a CPU's model needs none of TVM

    load_tvm_runtime()
    # The dynamic loader knows a library by its path, so each gets a new one.
    with tempfile.NamedTemporaryFile(prefix="topi-ext-", suffix=".so") as file:
        file.write(code)
        file.flush()
        return tvm_ffi.load_module(file.name, keep_module_alive=False)
