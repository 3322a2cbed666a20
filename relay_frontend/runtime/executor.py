"""An artifact's code and weights, loaded into TVM's virtual machine."""

import ctypes
import functools
import importlib.metadata
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from . import arrays, machine
from .artifact import Artifact

_CPU = (1, 0)  # DLPack's device type and index
_NAIVE_ALLOCATOR, _POOLED_ALLOCATOR = 1, 2


class Executor:
    """Runs one artifact on the CPU. Make it and use it only in jobs of `schedules.threads`."""

    def __init__(self, artifact: Artifact) -> None:
        machine.require_supported(artifact.machine)
        self._library = _load_library(artifact.library)
        self._weights = tvm_ffi.Array([_lend(weight) for weight in artifact.weights])
        self._faults = artifact.faults
        # A pool keeps a block of every size that it has seen, so it grows under changing shapes.
        dims = [dim for info in artifact.signature.inputs for dim in info.shape]
        symbolic = any(isinstance(dim, str) for dim in dims)
        self._allocator = _NAIVE_ALLOCATOR if symbolic else _POOLED_ALLOCATOR
        self._main = self._new_vm()["main"]
        self._one_at_a_time = threading.Lock()

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs for `inputs`, which the caller has checked against the signature."""
        with self._one_at_a_time:
            return self._invoke(self._main, inputs)

    def run_observed(self, inputs: Sequence[np.ndarray], observe: Callable[..., None]) -> None:
        """Run once, with `observe(function, symbol, is_before, result, *args)` around each call."""
        vm = self._new_vm()
        vm["set_instrument"](observe)
        self._invoke(vm["main"], inputs)

    def bound_kernel(self, symbol: str, *buffers: np.ndarray) -> Callable[[], None]:
        """A call of the library's kernel `symbol` on aligned `buffers`."""
        kernel = self._library.get_function(symbol, query_imports=True)
        return functools.partial(kernel, *map(tvm_ffi.from_dlpack, buffers))

    def _new_vm(self) -> Any:
        vm = self._library["vm_load_executable"]()
        vm["vm_initialization"](*_CPU, self._allocator)
        return vm

    def _invoke(self, main: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = [np.from_dlpack(tensor) for tensor in main(*map(_lend, inputs), self._weights)]
        count = len(results) - len(self._faults)
        for message, status in zip(self._faults, results[count:]):
            position, value = status.tolist()
            if position >= 0:
                raise ValueError(
                    message.replace("{position}", str(position)).replace("{value}", str(value))
                )
        return results[:count]


@functools.cache
def load_tvm_runtime() -> ctypes.CDLL:
    """TVM's runtime library alone; `import tvm` would load the compiler too, taking seconds."""
    path = importlib.metadata.distribution("apache-tvm").locate_file("tvm/lib/libtvm_runtime.so")
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def _lend(array: np.ndarray) -> Any:
    return tvm_ffi.from_dlpack(arrays.for_kernels(array))


def _load_library(code: bytes) -> Any:
    # The dynamic loader knows a library by its path, so each gets a new one.
    with tempfile.NamedTemporaryFile(prefix="topi-ext-", suffix=".so") as file:
        file.write(code)
        file.flush()
        return tvm_ffi.load_module(file.name, keep_module_alive=False)
