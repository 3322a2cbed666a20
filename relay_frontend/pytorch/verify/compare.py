"""Compare a compiled model with PyTorch, and find the first operator that disagrees."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import tvm
from torch.export import ExportedProgram
from torch.fx import Node

from relay_frontend.accuracy.report import (
    ROUNDS_TOO_MUCH,
    Report,
    describe,
    norm_errors,
    norm_limit,
)
from relay_frontend.accuracy.samples import Call
from relay_frontend.build_module import Params, build_artifact
from relay_frontend.pytorch.api import capture_with_progress
from relay_frontend.pytorch.capture.objects.preserving import preserved
from relay_frontend.pytorch.capture.program import Capture, examples
from relay_frontend.pytorch.capture.records import with_dataclasses
from relay_frontend.pytorch.importer.boundary import outputs_of, returning
from relay_frontend.pytorch.importer.graph_converter import CustomConverters
from relay_frontend.pytorch.importer.to_relax import import_program
from relay_frontend.pytorch.internals import tree_map_only
from relay_frontend.pytorch.nodes import ancestors, place_of
from relay_frontend.pytorch.verify.detections import Comparison
from relay_frontend.pytorch.verify.narrow_limits import (
    own_precision,
    typical_call,
)
from relay_frontend.pytorch.verify.reruns import Values, nudged_runs, plain_run, widen
from relay_frontend.runtime import arrays, structure
from relay_frontend.runtime.detection_outputs import detections_by_image, places_of_detections
from relay_frontend.runtime.model import Model
from schedules.planning.options import BuildOptions
from schedules.planning.precision_request import PrecisionRequest
from schedules.tuning.closeness import LIMIT, relative_errors
from topi_ext.language.dtypes import arithmetic_type

_LEAST_NUDGED_RUNS = 4  # fewer may leave a value's scale far too small, by chance


def verify_with(
    options: BuildOptions,
    module: Any,
    example_args: Sequence[Any] | None = None,
    example_kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    custom_convert_map: CustomConverters | None = None,
) -> Report:
    if isinstance(module, ExportedProgram) and example_args is None and example_kwargs is None:
        example_args, example_kwargs = module.example_inputs or (None, None)
    args, kwargs = examples(example_args, example_kwargs)
    captured = capture_with_progress(module, args, kwargs, dynamic_shapes)

    in_float32 = replace(options, dump_ir=None, precision=PrecisionRequest({"": "float32"}))

    def run(nodes: list[Node] | None = None) -> list[torch.Tensor]:
        """In float32: the outputs, or the values of `nodes` in a model that returns those."""
        outputs = None if nodes is None else returning(nodes)
        model = _build(*import_program(captured, custom_convert_map, outputs), in_float32)
        return _tensors((outputs or outputs_of(captured)).structure, model(*args, **kwargs))

    mod, params = import_program(captured, custom_convert_map)
    model = _build(mod, params, options, (args, kwargs))
    own = own_precision(captured)
    if limit := norm_limit(own, model, options.precision):
        args, kwargs = typical_call(model, options.precision) or (args, kwargs)
    ours = _tensors(outputs_of(captured).structure, model(*args, **kwargs))
    eager = module.module() if isinstance(module, ExportedProgram) else module
    outputs = outputs_of(captured)
    inputs = args, kwargs
    with preserved(module, inputs), torch.no_grad():
        own_args, own_kwargs = with_dataclasses(tree_map_only(torch.Tensor, torch.clone, inputs))
        theirs = _leaves_like(outputs.structure, eager(*own_args, **own_kwargs))
    if not limit:
        report = judge(captured, inputs, ours, theirs)
        return report if report.ok else replace(report, cause=_cause(captured, inputs, run))
    report = Report(norm_errors(model, ours, theirs), norm_limit=limit)
    if report.ok:
        return report
    if own != "float32":
        return replace(report, cause=_cause(captured, inputs, run, limit))
    if judge(captured, inputs, run(), theirs).ok:
        return replace(report, cause=ROUNDS_TOO_MUCH)
    return replace(report, cause=_cause(captured, inputs, run))


def relative_error(ours: Any, theirs: Any, terms: Any = None) -> float:
    """The largest of `relative_errors`, and infinite where the shapes differ."""
    ours, theirs = (_comparable(side) for side in (ours, theirs))
    if ours.shape != theirs.shape:
        return math.inf
    is_known = terms is not None and terms.shape == theirs.shape
    return float(relative_errors(ours, theirs, terms.numpy() if is_known else None).max(initial=0))


def _comparable(value: Any) -> np.ndarray:
    array = arrays.to_numpy(torch.as_tensor(value))
    return array.astype(arithmetic_type(array.dtype.name), copy=False)


def _build(
    mod: tvm.IRModule, params: Params, options: BuildOptions, example: Call | None = None
) -> Model:
    return Model(build_artifact(mod, params, options, example))


def judge(captured: Capture, inputs: Any, ours: list[torch.Tensor], theirs: list[Any]) -> Report:
    """Detections as sets, and every other output element by element."""
    outputs = outputs_of(captured)
    nodes = list(outputs.nodes.values())
    in_dicts = places_of_detections(outputs.structure, [value.shape for value in ours])
    names = {place: name for place, name in enumerate(outputs.nodes) if place not in in_dicts}

    def detections(side: Sequence[Any]) -> list[dict[str, Any]]:
        return detections_by_image(outputs.structure, side)

    images = list(map(Comparison, detections(ours), detections(theirs)))
    terms: Values = {}

    def report() -> Report:
        errors = {
            name: relative_error(ours[place], theirs[place], terms.get(nodes[place]))
            for place, name in names.items()
        }
        return Report(errors, detections=[image.agreement() for image in images])

    if not names and report().ok:
        return report()
    plain = plain_run(captured, inputs, set(nodes))
    elements = {node: plain[node] for place in names if (node := nodes[place]) in plain}
    for count, run in enumerate(
        itertools.chain([plain], nudged_runs(captured, inputs, set(nodes)))
    ):
        for image, again in zip(images, detections([run.get(node) for node in nodes])):
            image.note(again)
        if count:
            widen(terms, elements, run)
        if count >= _LEAST_NUDGED_RUNS and report().ok:  # another run could only excuse more
            break
    return report()


def _cause(
    captured: Capture,
    inputs: Any,
    run: Callable[[list[Node]], list[torch.Tensor]],
    limit: float = LIMIT,
) -> str:
    """A wider `limit` is for a model whose own rounding would swallow a nudge."""
    results = set(outputs_of(captured).nodes.values())
    live = ancestors(results)
    expected = plain_run(captured, inputs, {node for node in live if node.op == "call_function"})
    nodes = [node for node in expected if not expected[node].is_complex()]  # no model returns one
    terms: Values = {}
    for nudged in nudged_runs(captured, inputs, expected) if limit == LIMIT else ():
        widen(terms, expected, nudged)

    def first_wrong(outputs: list[Node]) -> str | None:
        for node, value in zip(outputs, run(outputs), strict=True):
            if (error := relative_error(value, expected[node], terms.get(node))) > limit:
                return f"the first operator to disagree is {place_of(node)}, {describe(error)}"
        return None

    if nodes and (cause := first_wrong(nodes)):
        return cause

    # Returning every value kept the operators from fusing, and that hid the fault.
    causes: dict[int, str | None] = {}

    def is_wrong_up_to(last: int) -> bool:
        done = set(nodes[: last + 1])
        cut = [n for n in nodes[: last + 1] if n in results or (n.users.keys() & live) - done]
        causes[last] = first_wrong(cut) if cut else None
        return causes[last] is not None

    last = bisect.bisect_left(range(len(nodes)), True, key=is_wrong_up_to)
    if last == len(nodes):
        return "the captured graph is compiled right, but the model does not compute that graph"
    return f"{causes[last]}, though only when it is fused with the operators before it"


def _tensors(tree: structure.Tree, result: Any) -> list[torch.Tensor]:
    leaves = _leaves_like(tree, result)
    return [
        leaf if arrays.is_torch(leaf) else arrays.to_torch(arrays.to_numpy(leaf)) for leaf in leaves
    ]


def _leaves_like(tree: structure.Tree, result: Any) -> list[Any]:
    """What PyTorch returned at each output; a dynamic size is an output, though not a tensor."""
    return structure.bind(
        {"keys": ["result"], "positional": ["result"], "items": [tree]}, [result], {}
    )
