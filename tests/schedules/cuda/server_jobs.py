"""What a server does with its GPUs, as jobs for the emulated machine."""

import contextlib
import ctypes
import gc
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import relay_frontend as relay
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.execution.gpu_streams import OwnStream
from schedules.host.cuda_driver import current_gpu
from tests.schedules.cuda.jobs import _variable

import tvm_ffi  # isort: skip  (after the runtime, which keeps it from importing torch)


def _call(name, *args):
    return getattr(ctypes.CDLL("libcuda.so.1"), name)(*args)


@contextlib.contextmanager
def _machine(**changes):
    before = {name: _variable(name).value for name in changes}
    try:
        for name, value in changes.items():
            _variable(name).value = value
        yield
    finally:
        gc.collect()
        for name, value in before.items():
            _variable(name).value = value


@contextlib.contextmanager
def _during_capture(action):
    hook = ctypes.CFUNCTYPE(None)(action)
    with _machine(on_capture=ctypes.cast(hook, ctypes.c_void_p).value):
        yield


def _on(stream):
    return tvm_ffi.use_raw_stream(Gpu().device, stream.handle)


def _outcome(job):
    try:
        return job()
    except ValueError as error:
        return str(error)


def _current_device():
    index = ctypes.c_int()
    _call("cudaGetDevice", ctypes.byref(index))
    return index.value


def on_second_gpu(path, array, way):
    """Two results, a bit for each GPU that got memory, and the current GPU once all is dropped."""
    with _machine(device_count=2, devices_used=0):
        if way == "by its inputs":
            model, gpu = relay.load(path), Gpu(1)
            tensor = gpu.run(lambda: gpu.lend(array))
            outputs = [model(tensor), model(tensor)]
            assert {str(output.device) for output in outputs} == {"cuda:1"}
            results = gpu.run(lambda held=outputs: list(map(gpu.fetch, held)))
            del tensor, outputs
        else:
            if way == "by load":
                model = relay.load(path, device="cuda:1")
            else:
                model = relay.load(path)["default"](Gpu(1).device)
            model = pickle.loads(pickle.dumps(model)) if way == "pickled" else model
            results = [model(array), model(array)]
        del model
        gc.collect()
        return results, _variable("devices_used").value, _current_device()


def load_and_call(path, array, device, changes):
    with _machine(**changes):
        return _outcome(lambda: relay.load(path, device=device)(array))


def on_two_streams(path, arrays):
    """Queue all the calls on two streams in turn. Each output is held until the end."""
    model, gpu = relay.load(path), Gpu()
    streams, tensors = [OwnStream(0), OwnStream(0)], list(map(gpu.lend, arrays))
    waits, outputs = _variable("stream_waits").value, []
    for turn, tensor in enumerate(tensors):
        with _on(streams[turn % 2]):
            outputs.append(model(tensor))
            if not turn:  # an output is dropped whose kernels will run after the other stream's
                model(tensors[-1])
    for stream in reversed(streams):
        with _on(stream):
            gpu.synchronize()
    return list(map(gpu.fetch, outputs)), _variable("stream_waits").value - waits


def from_threads(path, arrays):
    """Each thread's results. Their first calls all wait for each other in mid-capture."""
    model, together = relay.load(path), threading.Barrier(len(arrays), timeout=60)
    with _during_capture(lambda: together.wait()), ThreadPoolExecutor(len(arrays)) as pool:
        results = list(pool.map(lambda array: [model(array) for _ in range(3)], arrays))
    return results, together.broken


def capture_beside(path, array, other_work):
    """Three results and the graphs launched, with the statuses that another thread got."""
    model, statuses = relay.load(path), []

    def work():
        pointer = ctypes.c_void_p()
        if other_work == "waits for the GPU":
            statuses.append(_call("cudaDeviceSynchronize"))
            return
        statuses.append(_call("cudaMallocHost", ctypes.byref(pointer), ctypes.c_size_t(8)))
        statuses.append(_call("cudaMalloc", ctypes.byref(pointer), ctypes.c_size_t(8)))
        statuses.append(_call("cudaFree", pointer))
        statuses.append(_call("cudaStreamSynchronize", None))

    def on_another_thread():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()

    before = _variable("graph_launches").value
    with _during_capture(on_another_thread):
        results = [model(array)]
    results += [model(array), model(array)]
    return results, _variable("graph_launches").value - before, statuses


def in_the_callers_capture(path, array):
    model, stream, graph = relay.load(path), OwnStream(0), ctypes.c_void_p()
    handle = ctypes.c_void_p(stream.handle)
    _call("cudaStreamBeginCapture", handle, 0)
    with _on(stream):
        outcome = _outcome(lambda: model(array))
    return outcome, _call("cudaStreamEndCapture", handle, ctypes.byref(graph))


def after_a_fork(path, array):
    """What a child is told on a call and on a load, and then the parent's result."""
    model = relay.load(path)
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            outcomes = _outcome(lambda: model(array)), _outcome(lambda: relay.load(path))
            os.write(writing, pickle.dumps(outcomes))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        outcomes = pickle.load(pipe)
    os.waitpid(child, 0)
    return outcomes, model(array)


def memory_with_passing_streams(path, array, count):
    """The bytes in use after a call on each of `count` streams, and once the model is dropped."""
    gc.collect()
    before, sizes = _variable("memory_in_use").value, []
    model = relay.load(path)
    for _ in range(count):
        with current_gpu(0), _on(stream := OwnStream(0)):
            model(array)
        del stream
        sizes.append(_variable("memory_in_use").value - before)
    del model
    return sizes, _variable("memory_in_use").value - before
