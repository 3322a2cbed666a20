"""Tuning tasks: the distinct kernels of a model, or a single `te` operator."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import tvm
from tvm import relax
from tvm.ir import Var

from relay_frontend.accuracy.samples import Call, SampleFiles, first_sample
from relay_frontend.autotvm.named_operators import NamedOperator
from relay_frontend.autotvm.real_inputs import real_inputs
from relay_frontend.autotvm.whole_model import TunedModel
from relay_frontend.build_module import narrowed_graph
from relay_frontend.executors.arguments import checking_order, module_of, target_of
from relay_frontend.graph.ir import Graph, KernelCall, Value
from relay_frontend.transform.pipeline import run_phases
from relay_frontend.transform.plan_kernels import allows_winograd
from schedules.kernel.access import uses
from schedules.planning.options import BuildOptions
from schedules.planning.precision_request import Precision, PrecisionRequest
from schedules.planning.workload import Workload
from schedules.targets import TargetLike
from schedules.tuning.measuring.inputs import evaluated
from schedules.tuning.task import Task, create, sizes_for

__all__ = ["create", "extract_from_program"]


@checking_order
def extract_from_program(
    mod: tvm.IRModule | relax.Function,
    target: TargetLike = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    target_host: TargetLike | None = None,
    ops: Iterable[NamedOperator] | None = None,
    sizes: Mapping[str, int] | None = None,
    example_args: Sequence[Any] | None = None,
    winograd: bool = True,
    precision: Precision | None = None,
    calibration: Iterable[Any] | None = None,
    max_error: float | None = None,
) -> list[Task]:
    """A task for each distinct kernel that `relay.build` makes of the same arguments.

    `mod` may be its `main` function, as in AutoTVM. `sizes` gives, by name, the values that
    symbolic sizes are timed at. `example_args` gives them too, and then users' operators are
    timed on the tensors that reach them. `ops` keeps the kernels that hold one of those operators.
    """
    wanted = _operators(ops)
    options = BuildOptions.of(
        target_of(target, target_host),
        tuning_records=(),
        winograd=winograd,
        precision=precision,
        calibration=calibration,
        max_error=max_error,
    )
    if not isinstance(example_args, tuple | list | None):
        raise TypeError("example_args must be a tuple of the model's arguments, such as (x,)")
    example: Call | None = None if example_args is None else (example_args, {})
    real = None if example_args is None else [tuple(example_args)]
    tasks = tasks_of(module_of(mod), params or {}, options, sizes or {}, example, real)
    if wanted is None:
        return tasks
    return [t for t in tasks if any(op.is_in(cast(Workload, t.workload)) for op in wanted)]


def _operators(ops: Any) -> list[NamedOperator] | None:
    if ops is None:
        return None
    listed = list(ops) if isinstance(ops, Iterable) else [ops]
    if not all(isinstance(op, NamedOperator) for op in listed):
        raise TypeError(f'ops must be a list such as [relay.op.get("nn.conv2d")], not {ops!r:.200}')
    return listed


def tasks_of(
    mod: tvm.IRModule,
    params: Mapping[str, Any],
    options: BuildOptions,
    sizes: Mapping[str, int],
    example: Call | None = None,
    real: Iterable[Any] | SampleFiles | None = None,
) -> list[Task]:
    """`real` has a sample to time on, as calibration does. `example` may be made up."""
    unfused, signature = narrowed_graph(mod, params, options, example)
    options = replace(options, precision=PrecisionRequest())  # a task has no use for the samples
    graph = run_phases(unfused, options, first="fuse", last="fuse")
    calls = [node for node in graph.nodes if isinstance(node, KernelCall)]
    tensors: dict[Value, np.ndarray] = {}
    sample = None
    if real is not None:
        sample = first_sample(real, signature)
        shown = _sizes_shown(zip(graph.inputs, sample))
        if differing := [name for name in sizes if shown.get(name, sizes[name]) != sizes[name]]:
            name = differing[0]
            raise ValueError(
                f"the size {name!r} is {shown[name]} in the example, not {sizes[name]}"
            )
        sizes = {**sizes, **shown}
        tensors = real_inputs(unfused, signature, calls, sample, options)
    values = {
        **graph.example_sizes,  # for those that a run works out, as a resized frame's
        **sizes_for([value.shape for value in graph.inputs], sizes),
        **_sizes_shown(tensors.items()),
    }
    weights = {value for call in calls for value in call.inputs if value.is_constant}
    weight_bytes = sum(math.prod(w.shape) * np.dtype(w.dtype).itemsize for w in weights)
    keys = [(call.workload.identity, allows_winograd(call, graph, options)) for call in calls]
    counts = Counter(keys)
    model = TunedModel(unfused, signature, options, values, sample)
    tasks = {
        (key, is_allowed): Task(
            call.workload,
            replace(options, winograd=is_allowed),
            {name: evaluated(size, values) for name, size in call.sizes.items()},
            counts[key, is_allowed],
            weight_bytes,
            examples=_examples_of(call, tensors),
            model=model if model.can_run and _has_known_sizes(call, graph) else None,
        )
        for (key, is_allowed), call in dict(zip(keys, calls)).items()
    }
    model.tasks += [tasks[key] for key in keys]
    return list(tasks.values())


def _has_known_sizes(call: KernelCall, graph: Graph) -> bool:
    """In a run on noise, a size that data decides may be far from the one that is wanted."""
    return not any(uses(size, graph.found_sizes) for size in call.sizes.values())


def _sizes_shown(tensors: Iterable[tuple[Value, np.ndarray]]) -> dict[str, int]:
    pairs = (pair for value, array in tensors for pair in zip(value.shape, array.shape))
    return {size.name: number for size, number in pairs if isinstance(size, Var)}


def _examples_of(call: KernelCall, tensors: Mapping[Value, np.ndarray]) -> dict[int, np.ndarray]:
    is_own = any(step.own for step in call.workload.steps)
    return {i: tensors[value] for i, value in enumerate(call.inputs) if is_own and value in tensors}
