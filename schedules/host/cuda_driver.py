"""Calls of NVIDIA's driver, and whether a GPU can run some code, asked before TVM touches it."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
from collections.abc import Iterator, Sequence
from typing import Any

from schedules.host.loading import load_tvm_runtime

CUDA = 2  # DLPack's device type
_CUDA_MAJOR = 13  # TVM's runtime is linked against it
_COMPUTE_CAPABILITY = (75, 76)  # the driver's attributes: major and minor
_OUT_OF_MEMORY, _NOT_INITIALIZED = 2, 3  # its statuses; cuInit gives the second after a fork
_FORKED = (
    "this process was forked after CUDA started, and cannot use a GPU; "
    'load the model only in the child, or start the child with "spawn"'
)
_started_in: list[int] = []  # the id of the process in which we started the driver


def require_gpu(*architectures: str, toolkit: str | None = None, index: int | None = 0) -> None:
    """Raise a one-line ValueError unless GPU `index`, or any for None, runs the code.

    That has a cubin and PTX for each of `architectures`, by the nvcc of release `toolkit`.
    """
    problem = f"the code was compiled for a CUDA GPU ({', '.join(architectures)}), but"
    try:
        version = _driver_version()
    except OSError:
        raise ValueError(f"{problem} this machine has no NVIDIA driver") from None
    if version[0] < _CUDA_MAJOR:
        found = "{}.{}".format(*version)
        raise ValueError(f"{problem} the driver is too old: it has CUDA {found}, not {_CUDA_MAJOR}")
    require_no_fork()
    if (status := _driver().cuInit(0)) == _NOT_INITIALIZED:
        raise ValueError(_FORKED)
    if status or not (count := gpu_count()):
        raise ValueError(f"{problem} the driver finds no GPU (CUDA status {status})")
    _started_in[:] = [os.getpid()]
    if index is not None and index >= count:
        raise ValueError(f"there is no cuda:{index}: the last GPU here is cuda:{count - 1}")
    indices = range(count) if index is None else [index]
    misfits = [_misfit(architectures, toolkit, version, _capability(i)) for i in indices]
    if all(misfits):
        raise ValueError(f"{problem} {misfits[0]}")
    try:
        cuda_runtime()
    except OSError as error:
        raise ValueError(f"{problem} CUDA's runtime library cannot be loaded: {error}") from None


def require_no_fork() -> None:
    if _started_in and _started_in[0] != os.getpid():
        raise ValueError(_FORKED)


def gpu_count() -> int:
    return ask("cuDeviceGetCount", ctypes.c_int)


def capability_of(architecture: str) -> int:
    """90 for "sm_90" and for "sm_90a"."""
    return int(architecture.removeprefix("sm_").removesuffix("a"))


def _misfit(
    architectures: Sequence[str], toolkit: str | None, driver: tuple[int, int], gpu: int
) -> str | None:
    """A cubin serves the later GPUs of its generation, and PTX all later ones; "a" serves none."""
    usable = [
        capability
        for name, capability in zip(architectures, map(capability_of, architectures))
        if capability == gpu or (capability < gpu and not name.endswith("a"))
    ]
    remedy = f'compile it for "cuda -arch=sm_{gpu}"'
    if not usable:
        return f"this GPU is sm_{gpu}; {remedy}"
    needs_ptx = max(usable) // 10 != gpu // 10
    if needs_ptx and toolkit and tuple(map(int, toolkit.split("."))) > driver:
        return (
            f"this GPU is sm_{gpu}, and its driver, of CUDA {driver[0]}.{driver[1]}, cannot "
            f"compile PTX of CUDA {toolkit}; upgrade the driver, or {remedy}"
        )
    return None


def _driver_version() -> tuple[int, int]:
    version = ctypes.c_int()
    _driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def _capability(index: int) -> int:
    major, minor = (
        ask("cuDeviceGetAttribute", ctypes.c_int, attribute, index)
        for attribute in _COMPUTE_CAPABILITY
    )
    return 10 * major + minor


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def attempt(name: str, *args: Any) -> bool:
    """Whether the driver's function succeeded. Unlike the runtime's, it leaves no error behind."""
    return not getattr(_driver(), name)(*args)


def call(name: str, *args: Any) -> None:
    """Call the driver's function. Handles and sizes must come as types of `ctypes`."""
    if (status := getattr(_driver(), name)(*args)) == _OUT_OF_MEMORY:
        raise out_of_memory()
    if status:
        text = ctypes.c_char_p(b"unknown")
        attempt("cuGetErrorString", status, ctypes.byref(text))
        raise RuntimeError(
            f"{name} failed with CUDA status {status}: {(text.value or b'').decode()}"
        )


def ask(name: str, kind: Any, *args: Any) -> int:
    """What the driver's function writes to its first argument, which is of that `kind`."""
    answer = kind()
    call(name, ctypes.byref(answer), *args)
    return int(answer.value or 0)


def out_of_memory() -> MemoryError:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    attempt("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return MemoryError(
        "the GPU is out of memory: "
        f"{free.value / 2**20:,.0f} of its {total.value / 2**20:,.0f} MiB are free"
    )


@contextlib.contextmanager
def current_gpu(index: int) -> Iterator[None]:
    """A GPU that stayed the thread's current one would get PyTorch's next tensors too."""
    runtime = cuda_runtime()
    before = ctypes.c_int(index)
    runtime.cudaGetDevice(ctypes.byref(before))
    _set_device()(CUDA, index)  # even if it is the same: a new thread has no context yet
    try:
        yield
    finally:
        if before.value != index:
            runtime.cudaSetDevice(before)


@functools.cache
def _set_device() -> Any:
    import tvm_ffi  # here, since a CPU's model needs none of TVM

    return tvm_ffi.get_global_func("__tvm_set_device")


def release(index: int, name: str, handle: int) -> None:
    """Give something back to GPU `index`, from any thread. A forked child owns nothing there."""
    with contextlib.suppress(ValueError, RuntimeError):
        require_no_fork()
        with current_gpu(index):
            attempt(name, ctypes.c_void_p(handle))


@functools.cache
def cuda_runtime() -> ctypes.CDLL:
    name = f"libcudart.so.{_CUDA_MAJOR}"
    try:
        runtime = ctypes.CDLL(name)
    except OSError:
        # pip's copy is off the loader's path, and PyTorch may not have been imported to load it.
        packages = importlib.metadata.distributions(name="nvidia-cuda-runtime")
        copies = [file for package in packages for file in package.files or () if file.name == name]
        if not copies:
            raise
        runtime = ctypes.CDLL(str(copies[0].locate()))
    load_tvm_runtime()
    load_tvm_runtime("libtvm_runtime_cuda.so")
    return runtime
