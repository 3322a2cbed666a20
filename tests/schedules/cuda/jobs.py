"""What tests run on the machine with the GPU. It has only the runtime: no torch and no compiler."""

import contextlib
import ctypes
import pickle
import sys

import relay_frontend as relay
from schedules.host.cuda_driver import require_gpu
from schedules.host.loading import load_library, load_tvm_runtime

load_tvm_runtime()  # first, or tvm_ffi would import torch, and with it the real CUDA runtime

import tvm_ffi  # noqa: E402

from relay_frontend.runtime.execution.gpu import Gpu  # noqa: E402
from relay_frontend.runtime.execution.gpu_streams import OwnStream  # noqa: E402


def call_kernel(library, arrays):
    """Every array as it is after the call. Each is an allocation of exactly its size."""
    require_gpu("sm_75")
    gpu = Gpu()
    tensors = [gpu.lend(array) for array in arrays]
    module = load_library(library)
    module["main"](*tensors)
    return [gpu.fetch(tensor) for tensor in tensors]


def call_model(path, calls):
    """For each call, its outputs or its error."""
    model, results = relay.load(path), []
    for args in calls:
        try:
            results.append(model(*args))
        except ValueError as error:
            results.append(error)
    return results


def profile(path, args):
    Gpu.parallelism = 1  # the probes would take the emulator an hour
    return str(relay.load(path).profile(*args))


def _variable(name):
    return ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), f"emulated_{name}")


def warp_counts():
    return _variable("tensor_steps").value, _variable("bank_conflicts").value


@contextlib.contextmanager
def _counting(counts):
    names = ("launches", "graph_launches", "bytes_copied", "allocations", "stream_waits")
    before = {name: _variable(name).value for name in names}
    yield
    counts.append({name: _variable(name).value - before[name] for name in names})


def count_driver_calls(path, inputs):
    """Call with each input on the GPU and a stream current: the outputs, and what each call did."""
    model, gpu, outputs, counts = relay.load(path), Gpu(), [], []
    stream, tensors = OwnStream(0), list(map(gpu.lend, inputs))
    with tvm_ffi.use_raw_stream(gpu.device, stream.handle):
        for tensor in tensors:
            with _counting(counts):
                outputs.append(model(tensor))
            counts[-1]["is_on_stream"] = _variable("stream").value == stream.handle
        return [(str(output.device), gpu.fetch(output)) for output in outputs], counts


def memory_after_each(path, inputs):
    model, sizes = relay.load(path), []
    for array in inputs:
        model(array)
        sizes.append(_variable("memory_in_use").value)
    return sizes


def on_another_machine(path, array, changes):
    """The error where the machine differs by `changes`, and the result once it does not."""
    before = {name: _variable(name).value for name in changes}
    error = None
    try:
        for name, value in changes.items():
            _variable(name).value = value
        relay.load(path)(array)
    except (ValueError, MemoryError) as raised:
        error = raised
    for name, value in before.items():
        _variable(name).value = value
    return error, relay.load(path)(array)


def serve():
    while sys.stdin.buffer.peek(1):
        job, args = pickle.load(sys.stdin.buffer)
        try:
            result = job(*args)
        except Exception as error:
            result = error if type(error).__module__ == "builtins" else RuntimeError(str(error))
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
