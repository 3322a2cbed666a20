"""Each engine from Python, as a process that answers as the C client does.

`python -m benchmarks.serving.contestants JOB ENGINE FOLDER SIZE...`
"""

import importlib
import os
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.engines import ENGINES

_CORES = len(os.sched_getaffinity(0))
_CALLS = 20_000
_SECONDS = 2.0  # of one turn at throughput
_MODULES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "topi-ext": "relay_frontend"}


def command(job: str, engine: str, folder: Path, shape: tuple[int, ...]) -> list[str]:
    return list(map(str, (sys.executable, "-m", __spec__.name, job, engine, folder, *shape)))


def _loading(engine: str, folder: Path, image: np.ndarray) -> Iterator[float]:
    """Seconds to load and answer, with Python started and the engine imported already."""
    importlib.import_module(_MODULES[engine])
    start = time.perf_counter()
    ENGINES[engine](folder, [image], _CORES)()
    yield time.perf_counter() - start


def _calls(engine: str, folder: Path, image: np.ndarray) -> Iterator[float]:
    run = ENGINES[engine](folder, [image], _CORES)
    while True:
        yield timeit.timeit(run, number=_CALLS) / _CALLS


def _mapped(_engine: str, folder: Path, image: np.ndarray) -> Iterator[float]:
    import relay_frontend as relay

    model = relay.load(folder / "model.tvm", mmap=True)
    while True:
        yield float(model(image).flat[0])


def _throughput(engine: str, folder: Path, image: np.ndarray) -> Iterator[float]:
    """Images a second."""
    serve = (_our_streams if engine == "topi-ext" else _throughput_mode)(folder, image)
    while True:
        start = time.perf_counter()
        count = serve(start + _SECONDS)
        yield count / (time.perf_counter() - start)


def _our_streams(folder: Path, image: np.ndarray) -> Callable[[float], int]:
    import relay_frontend as relay

    model = relay.load(folder / "model.tvm", threads=_CORES, streams=_CORES)
    pool = ThreadPoolExecutor(_CORES)

    def call_until(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            model(image)
            count += 1
        return count

    return lambda end: sum(pool.map(call_until, [end] * _CORES))


def _throughput_mode(folder: Path, image: np.ndarray) -> Callable[[float], int]:
    import openvino

    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    requests = openvino.AsyncInferQueue(
        openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
    )

    def call_until(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            requests.start_async([image], share_inputs=True)
            count += 1
        requests.wait_all()
        return count

    return call_until


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for absent in ("openvino_telemetry", "torch"):
        sys.modules[absent] = None  # type: ignore[assignment]
    job, engine, folder, *sizes = sys.argv[1:]
    jobs = {"loading": _loading, "calls": _calls, "mapped": _mapped, "throughput": _throughput}
    for number in jobs[job](engine, Path(folder), np.ones(list(map(int, sizes)), np.float32)):
        print(number, flush=True)
        if not sys.stdin.readline():
            break
