"""Whether this machine's GPU can run some code, asked of the driver before TVM touches it."""

import ctypes
import functools
import importlib.metadata

from schedules.host.loading import load_tvm_runtime

_CUDA_MAJOR = 13  # TVM's runtime is linked against it
_COMPUTE_CAPABILITY = (75, 76)  # the driver's attributes: major and minor


def require_gpu(architecture: str) -> None:
    """Raise a one-line ValueError unless GPU 0 runs code for `architecture`, such as "sm_90"."""
    problem = f"the code was compiled for a CUDA GPU ({architecture}), but"
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise ValueError(f"{problem} this machine has no NVIDIA driver") from None
    version, count, major, minor = (ctypes.c_int() for _ in range(4))
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value < _CUDA_MAJOR * 1000:
        found = f"{version.value // 1000}.{version.value % 1000 // 10}"
        raise ValueError(f"{problem} the driver is too old: it has CUDA {found}, not {_CUDA_MAJOR}")
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        raise ValueError(f"{problem} the driver finds no GPU (CUDA status {status})")
    for value, attribute in zip((major, minor), _COMPUTE_CAPABILITY):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    found = f"sm_{major.value}{minor.value}"
    ours, theirs = (int(name.removeprefix("sm_").rstrip("a")) for name in (architecture, found))
    # Later GPUs compile the PTX, unless it is for one architecture alone.
    if theirs < ours or (architecture.endswith("a") and theirs != ours):
        raise ValueError(f'{problem} this GPU is {found}; compile it for "cuda -arch={found}"')
    try:
        cuda_runtime()
    except OSError as error:
        raise ValueError(f"{problem} CUDA's runtime library cannot be loaded: {error}") from None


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
