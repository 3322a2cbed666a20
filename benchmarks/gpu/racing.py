"""Time a model in turns with PyTorch, which has cuDNN, the same precision and its best layout."""

import copy
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map

from relay_frontend.runtime.model import Model

from ..work import Work
from .cases import Case

OURS = "ours"
WITH_TF32 = "PyTorch with TF32"  # its default for convolutions, which rounds more than float32
_DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
_WARM_CALLS = 3
_ROUNDS = 7
_SECONDS_A_TURN = 0.03


class _Runner(NamedTuple):
    call: Callable[[], Any]
    uses_tf32: bool = False


def race(model: Model, work: Work, case: Case) -> dict[str, float]:
    """The median milliseconds of each runner, by its name."""
    torch.backends.cudnn.benchmark = True
    on_gpu = tree_map(torch.Tensor.cuda, work[1])
    runners = {OURS: _Runner(partial(model, *on_gpu)), **_peers(work[0], on_gpu, case)}
    for runner in runners.values():
        _seconds(runner, _WARM_CALLS)
    calls = {name: math.ceil(_SECONDS_A_TURN / _seconds(r, 1)) for name, r in runners.items()}
    rounds = [[_seconds(r, calls[name]) for name, r in runners.items()] for _ in range(_ROUNDS)]
    return {name: statistics.median(times) * 1e3 for name, times in zip(runners, zip(*rounds))}


def speedup(milliseconds: dict[str, float]) -> float:
    """Over the fastest way in which PyTorch runs at our precision."""
    rivals = (value for name, value in milliseconds.items() if name not in (OURS, WITH_TF32))
    return min(rivals) / milliseconds[OURS]


def _peers(module: torch.nn.Module, args: Any, case: Case) -> dict[str, _Runner]:
    dtype = _DTYPES.get(case.precision, torch.float32)
    layouts = {"PyTorch": torch.contiguous_format}
    if any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
        layouts["PyTorch, channels last"] = torch.channels_last
    peers = {}
    for name, layout in layouts.items():
        converted = copy.deepcopy(module).to("cuda", dtype, memory_format=layout)  # type: ignore[call-overload]
        inputs = tree_map(partial(_converted, dtype=dtype, layout=layout), args)
        peers[name] = _Runner(partial(converted, *inputs), case.precision == "high")
    if case.peer_replays:
        peers |= {f"{name}, as a graph": _replaying(runner) for name, runner in peers.items()}
    if case.precision == "float32":
        peers[WITH_TF32] = peers["PyTorch"]._replace(uses_tf32=True)
    return peers


def _converted(x: torch.Tensor, dtype: torch.dtype, layout: torch.memory_format) -> torch.Tensor:
    x = x.to(dtype) if x.is_floating_point() else x
    return x.contiguous(memory_format=layout) if x.dim() == 4 else x


def _replaying(runner: _Runner) -> _Runner:
    """The eager runner must outlive it, since it holds the weights and inputs of the graph."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        _seconds(runner, _WARM_CALLS)  # cuDNN cannot try its algorithms during a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        runner.call()
    return _Runner(graph.replay)


def _seconds(runner: _Runner, calls: int) -> float:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = runner.uses_tf32
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        runner.call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls
