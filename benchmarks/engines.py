"""Each engine, as it runs in a process of its own. An engine imports only its own library."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], Any]
Inputs = list[Any]  # arrays, or for a detector one list of them

_ROUND_SECONDS = 0.4
_run: Run


def start(engine: str, folder: Path, inputs: Inputs, threads: int) -> list[np.ndarray]:
    """Load `engine`'s model from `folder` into this process, and return its flat outputs."""
    global _run
    _run = ENGINES[engine](folder, inputs, threads)
    return [leaf.numpy() if hasattr(leaf, "numpy") else np.array(leaf) for leaf in _leaves(_run())]


def answer_each(engine: str, folder: Path, images: np.ndarray, threads: int) -> np.ndarray:
    """A classifier's logits for `images`, which it is given one at a time."""
    batch = images[:1].copy()
    run = ENGINES[engine](folder, [batch], threads)
    rows = []
    for image in images:
        batch[0] = image  # an engine reads the same array at each call
        rows.append(np.array(_leaves(run())[0]))
    return np.concatenate(rows)


def _leaves(nest: Any) -> list[Any]:
    items = nest.values() if isinstance(nest, Mapping) else nest
    is_nest = isinstance(nest, Mapping | list | tuple)
    return [leaf for item in items for leaf in _leaves(item)] if is_nest else [nest]


def time_round() -> float:
    """The median time of a call, in seconds."""
    _run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < _ROUND_SECONDS:
        begin = time.perf_counter()
        _run()
        times.append(time.perf_counter() - begin)
    return statistics.median(times)


def peak_megabytes() -> float:
    # Not getrusage, whose peak starts at that of the parent process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def _compiled_model(folder: Path, inputs: Inputs, threads: int, name: str = "model") -> Run:
    import relay_frontend as relay

    return partial(relay.load(folder / f"{name}.tvm", threads=threads), *inputs)


def _conv2d_kernel(folder: Path, inputs: Inputs, threads: int, is_meta: bool) -> Run:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    import tvm
    from tvm import te

    import schedules
    import topi_ext
    from examples import meta_operators

    x, weight = (te.placeholder(array.shape) for array in inputs)
    groups = inputs[0].shape[1] // inputs[1].shape[1]
    if not is_meta:
        out = topi_ext.conv2d(x, weight, padding=1, groups=groups)
    elif groups > 1:
        out = meta_operators.grouped_convolution(x, weight)
    else:
        out = meta_operators.convolution(x, weight, stride=1)
    kernel = schedules.build([x, weight, out], target="llvm")
    result = np.zeros([int(size) for size in out.shape], np.float32)
    tensors = [tvm.runtime.tensor(array) for array in (*inputs, result)]

    def run() -> Any:
        kernel(*tensors)
        return tensors[-1]

    return run


def _pytorch(
    folder: Path, inputs: Inputs, threads: int, channels_last: bool, compiles: bool = False
) -> Run:
    import torch
    import torch._inductor.config
    from torch.utils._pytree import tree_map, tree_map_only

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    module = torch.load(folder / "model.pt", weights_only=False)  # written by this benchmark
    args = tree_map_only(np.ndarray, torch.tensor, inputs)
    if channels_last:
        module = module.to(memory_format=torch.channels_last)
        args = tree_map(
            lambda x: x.to(memory_format=torch.channels_last) if x.dim() == 4 else x, args
        )
    if compiles:
        torch._inductor.config.freezing = True  # so that it may fold and pack the weights
    return partial(torch.compile(module) if compiles else module, *args)


def _onnx_runtime(folder: Path, inputs: Inputs, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # it warns of each mask that it pastes
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    feed = {info.name: array for info, array in zip(session.get_inputs(), _leaves(inputs))}
    return lambda: session.run(None, feed)


def _openvino(
    folder: Path, inputs: Inputs, threads: int, is_float32: bool = True, file: str = "model.onnx"
) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it cannot be imported
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than the others
    }
    if is_float32:  # the default is bfloat16 where the CPU has it
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    model = openvino.Core().compile_model(folder / file, "CPU", settings)
    request = model.create_infer_request()
    flat = _leaves(inputs)
    return lambda: request.infer(flat, share_inputs=True, share_outputs=True).to_tuple()


PEERS: dict[str, Callable[..., Run]] = {
    "PyTorch": partial(_pytorch, channels_last=False),
    "PyTorch, channels last": partial(_pytorch, channels_last=True),
    "ONNX Runtime": _onnx_runtime,
    "OpenVINO": _openvino,
}
OPENVINO_DEFAULT = "OpenVINO, own precision"
OPENVINO_INT8 = "OpenVINO, int8"
ONNX_RUNTIME_INT8 = "ONNX Runtime, int8"
OUR_FLOAT32 = "topi-ext, float32"
# Shown beside the peers, and not counted among them.
OTHERS: dict[str, Callable[..., Run]] = {
    "torch.compile": partial(_pytorch, channels_last=True, compiles=True),
    OPENVINO_DEFAULT: partial(_openvino, is_float32=False),
}
DYNAMIC = "topi-ext, any size"
ENGINES = {
    DYNAMIC: partial(_compiled_model, name="dynamic"),
    "topi-ext": _compiled_model,
    "topi_ext.conv2d": partial(_conv2d_kernel, is_meta=False),
    "meta-operators": partial(_conv2d_kernel, is_meta=True),
    OUR_FLOAT32: partial(_compiled_model, name="float32"),
    OPENVINO_INT8: partial(_openvino, is_float32=False, file="model.xml"),
    ONNX_RUNTIME_INT8: _onnx_runtime,
    **PEERS,
    **OTHERS,
}
