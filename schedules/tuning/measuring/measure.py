"""Check candidates against the default, and time them in interleaved rounds."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import te
from tvm.target import Target

from schedules.building import BuiltKernel, build
from schedules.host.statuses import without_statuses
from schedules.planning.plans import Packing
from schedules.tuning.closeness import LIMIT, relative_errors
from schedules.tuning.measuring import harness
from schedules.tuning.measuring.candidate import Candidate, Contest, TensorType
from schedules.tuning.measuring.inputs import concrete_shape
from schedules.tuning.measuring.stations import Station
from topi_ext.language.dtypes import arithmetic_type
from topi_ext.nn.packing import pack_weight

_SAMPLE_SECONDS = 0.006  # of calls, for each candidate in each round
_BRIEFEST_SECONDS = 1e-7  # a coarse clock may give 0
_POISON = 99  # for integers and booleans, which have no NaN
# A sum in another order may round to the next number of a 16-bit type.
_LIMITS = {"bfloat16": 2**-7, "float16": 2**-10}
_LARGEST_POOL = 128 << 20  # bytes: enough to outgrow a cache


def prepare(contest: Contest) -> list[tuple[bytes, dict[int, np.ndarray]]]:
    """Each candidate's library and inputs. All compiling is over before anything is timed."""
    random = np.random.default_rng(0)
    arrays = {position: recipe.make(random) for position, recipe in contest.inputs.items()}
    if contest.candidates[0].weight is not None:
        harness.filler(contest.target)
    return [
        (
            harness.library_of(candidate, contest.target),
            arrays | {p.operand: _packed(arrays[p.operand], p) for p in candidate.packings},
        )
        for candidate in contest.candidates
    ]


def measure(
    contest: Contest, prepared: Sequence[tuple[bytes, dict[int, np.ndarray]]], station: Station
) -> np.ndarray:
    """The seconds of one call, by candidate and round. Raises if any gives a wrong value."""
    device = station.device(Target(contest.target).get_target_device_type())
    tensors: dict[tuple[int, TensorType], Any] = {}  # shared, so that none has luckier addresses
    packed = {packing.operand for each in contest.candidates for packing in each.packings}
    timers = []
    expected = None
    for candidate, (library, arrays) in zip(contest.candidates, prepared, strict=True):
        module = station.load(library)
        args = list(candidate.args)
        for position, kind in enumerate(candidate.args):
            if isinstance(kind, TensorType):
                if (position, kind) not in tensors:
                    tensors[position, kind] = tvm.runtime.empty(*kind, device)
                args[position] = tensors[position, kind]
        results = _results(module, candidate, args, arrays)
        if any(np.isnan(result).any() for result in expected or results):
            # A root or a logarithm met a negative number, and any kernel can give NaN.
            positive = {i: array if i in packed else np.abs(array) for i, array in arrays.items()}
            results += _results(module, candidate, args, positive)
        expected = expected or results
        _check(results, expected)
        if candidate.weight is None:
            timers.append(_timer(module, "kernel", device, args))
        else:
            timers.append(_timer(module, "rotating", device, [*args, *_pool(contest, station)]))
    timers = timers[contest.has_reference :]
    seconds = np.empty((len(timers), contest.rounds))
    for number in range(contest.rounds):
        for index in np.roll(range(len(timers)), number):
            seconds[index, number] = timers[index]()
    return seconds


def _results(
    module: Any, candidate: Candidate, args: Sequence[Any], arrays: dict[int, np.ndarray]
) -> list[np.ndarray]:
    outputs = []
    for position, kind in enumerate(candidate.args):
        if position in arrays:
            args[position].copyfrom(np.asarray(arrays[position]))
        elif isinstance(kind, TensorType):
            args[position].copyfrom(_poison(kind))
            outputs.append(args[position])
    module["kernel"](*args)
    return list(without_statuses([tensor.numpy() for tensor in outputs], candidate.faults))


def _timer(module: Any, name: str, device: Any, args: Sequence[Any]) -> Callable[[], float]:
    once = min(module.time_evaluator(name, device, number=1, repeat=2)(*args).results)
    calls = int(_SAMPLE_SECONDS / (once + _BRIEFEST_SECONDS)) + 1
    evaluator = module.time_evaluator(name, device, number=calls)
    return lambda: float(evaluator(*args).mean)


def _pool(contest: Contest, station: Station) -> tuple[Any, Any]:
    """The memory that weights are read from in rotation, and the place in it."""
    weights = (c.args[c.weight] for c in contest.candidates if c.weight is not None)
    sizes = [harness.floats_in(weight) for weight in weights if isinstance(weight, TensorType)]
    size = max(min(contest.model_weight_bytes, _LARGEST_POOL) // 4, *sizes)
    if (contest.target, size) not in station.pools:
        device = station.device(Target(contest.target).get_target_device_type())
        pool = tvm.runtime.empty((size,), "float32", device)
        station.load(harness.filler(contest.target))["fill"](pool)
        host = station.device(tvm.cpu().dlpack_device_type())
        station.pools = {(contest.target, size): (pool, tvm.runtime.tensor(np.zeros(1, int), host))}
    return station.pools[contest.target, size]


def _poison(kind: TensorType) -> np.ndarray:
    """Shows an element that a candidate leaves unwritten."""
    return np.full(kind.shape, np.nan if "float" in kind.dtype else _POISON, kind.dtype)


def _check(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for number, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        limit = _LIMITS.get(theirs.dtype.name, LIMIT)
        dtype = arithmetic_type(theirs.dtype.name)
        errors = relative_errors(ours.astype(dtype, copy=False), theirs.astype(dtype, copy=False))
        if wrong := np.count_nonzero(errors > limit):
            raise ValueError(
                f"wrong values: {wrong} of {theirs.size} in output {number} differ from "
                f"the expected ones by more than {limit:.0e} of their scale"
            )


def _packed(weight: np.ndarray, packing: Packing) -> np.ndarray:
    kernel, shape = _packer(weight.shape, str(weight.dtype), json.dumps(packing.options))
    panels = tvm.runtime.empty(shape, str(weight.dtype))
    kernel(tvm.runtime.tensor(weight), panels)
    return np.asarray(panels.numpy())


@functools.lru_cache(maxsize=256)
def _packer(shape: tuple[int, ...], dtype: str, options: str) -> tuple[BuiltKernel, Any]:
    weight = te.placeholder([tvm.tirx.const(size, "int64") for size in shape], dtype)
    panels = pack_weight(weight, **json.loads(options))
    return build([weight, panels], tuning_records=()), concrete_shape(panels, {})
