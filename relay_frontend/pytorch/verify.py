"""Compare a compiled model with PyTorch, and find the first operator that disagrees."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node

from ..build_module import build
from ..runtime import structure
from ..runtime.detection_outputs import detection_outputs
from .api import capture_for
from .boundary import Boundary, outputs_of, returning
from .capture import Capture, examples
from .detections import LEAST_SHARE, share_found
from .importer import CustomConverters, import_program
from .internals import flat_inputs, tree_map_only
from .nodes import ancestors, place_of

LIMIT = 1e-4


@dataclass(frozen=True)
class Report:
    """Each output's largest error as a share of its scale, and where a wrong one starts."""

    errors: dict[str, float]
    cause: str | None = None
    detections: list[tuple[float, int]] = field(default_factory=list)
    """For each dict of detections: the share that both sides have, and how many PyTorch has."""

    @property
    def ok(self) -> bool:
        are_close = all(error <= LIMIT for error in self.errors.values())
        return are_close and all(share >= LEAST_SHARE for share, _ in self.detections)

    def __str__(self) -> str:
        verdict = "matches PyTorch" if self.ok else f"does not match PyTorch: {self.cause}"
        rows = [f"  {name}: {_describe(error)}" for name, error in self.errors.items()]
        limit = f" (limit {LIMIT:.0e})" if self.ok and rows else ""
        rows += [
            f"  image {number}: {_describe_detections(*found)}"
            for number, found in enumerate(self.detections)
        ]
        return "\n".join([verdict + limit, *rows])


def verify(
    module: Any,
    example_args: Sequence[Any] | None = None,
    target: Any = "llvm",
    dynamic_shapes: Any = None,
    tuning_records: Any = None,
    *,
    example_kwargs: dict[str, Any] | None = None,
    dump_ir: str | PathLike[str] | None = None,
    winograd: bool = True,
    custom_convert_map: CustomConverters | None = None,
) -> Report:
    """Compile as `compile` does, run the examples, and compare the outputs with PyTorch's."""
    if isinstance(module, ExportedProgram) and example_args is None and example_kwargs is None:
        example_args, example_kwargs = module.example_inputs or (None, None)
    args, kwargs = examples(example_args, example_kwargs)
    captured = capture_for(target, module, args, kwargs, dynamic_shapes)

    def run(nodes: list[Node] | None = None) -> list[torch.Tensor]:
        """The compiled model's outputs, or the values of `nodes` in a model that returns those."""
        outputs = None if nodes is None else returning(nodes)
        mod, params = import_program(captured, custom_convert_map, outputs)
        options = {"tuning_records": tuning_records, "winograd": winograd}
        model = build(mod, target, params, dump_ir=None if nodes else dump_ir, **options)
        return _tensors(model(*args, **kwargs))

    ours = run()
    eager = module.module() if isinstance(module, ExportedProgram) else module
    with torch.no_grad():
        own_args, own_kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        theirs = eager(*own_args, **own_kwargs)
    outputs = outputs_of(captured)
    report = _compare(outputs, ours, _leaves_like(outputs.structure, theirs))
    if report.ok:
        return report
    return replace(report, cause=_cause(captured, _values(captured, (args, kwargs)), run))


def _compare(outputs: Boundary, ours: list[torch.Tensor], theirs: list[Any]) -> Report:
    """Detections as sets, and every other output element by element."""
    pairs = dict(enumerate(zip(outputs.nodes, ours, theirs, strict=True)))
    detections = []
    for places in detection_outputs(outputs.structure, [value.shape for value in ours]):
        mine, expected = ({key: side[i] for key, i in places.items()} for side in (ours, theirs))
        detections.append((share_found(mine, expected), len(expected["boxes"])))
        for place in places.values():
            del pairs[place]
    errors = {name: relative_error(a, b) for name, a, b in pairs.values()}
    return Report(errors, detections=detections)


def relative_error(ours: Any, theirs: Any) -> float:
    """The largest difference, over the largest finite value of `theirs`.

    It is infinite where the shapes, a NaN, an infinity or any integer differ.
    """
    ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
    if ours.shape != theirs.shape:
        return math.inf
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    if same.all():
        return 0.0
    if not theirs.is_floating_point():
        return math.inf
    difference = (ours.double() - theirs.double())[~same].abs().max()
    scale = theirs.double().nan_to_num(0, 0, 0).abs().max()
    return float((difference / scale).nan_to_num(math.inf, math.inf))


def _cause(
    captured: Capture,
    expected: dict[Node, torch.Tensor],
    run: Callable[[list[Node]], list[torch.Tensor]],
) -> str:
    results = set(outputs_of(captured).nodes.values())
    live = ancestors(results)
    nodes = [node for node in expected if node in live and node.op == "call_function"]

    def first_wrong(outputs: list[Node]) -> str | None:
        for node, value in zip(outputs, run(outputs), strict=True):
            if (error := relative_error(value, expected[node])) > LIMIT:
                return f"the first operator to disagree is {place_of(node)}, {_describe(error)}"
        return None

    if nodes and (cause := first_wrong(nodes)):
        return cause

    # Returning every value kept the operators from fusing, and that hid the fault.
    causes: dict[int, str | None] = {}

    def is_wrong_up_to(last: int) -> bool:
        done = set(nodes[: last + 1])
        cut = [n for n in nodes[: last + 1] if n in results or (n.users.keys() & live) - done]
        causes[last] = first_wrong(cut)
        return causes[last] is not None

    last = bisect.bisect_left(range(len(nodes)), True, key=is_wrong_up_to)
    if last == len(nodes):
        return "the captured graph is compiled right, but the model does not compute that graph"
    return f"{causes[last]}, though only when it is fused with the operators before it"


def _values(captured: Capture, inputs: Any) -> dict[Node, torch.Tensor]:
    """PyTorch's value of each tensor in the graph, in order."""
    values: dict[Node, torch.Tensor] = {}

    class Recorder(Interpreter):
        def run_node(self, node: Node) -> Any:
            value = super().run_node(node)
            if isinstance(value, torch.Tensor) and node.op == "call_function":
                values[node] = value.clone()  # a later node may overwrite it
            return value

    program = captured.program
    with torch.no_grad():
        Recorder(program.graph_module).run(*flat_inputs(program, *inputs))
    return values


def _tensors(result: Any) -> list[torch.Tensor]:
    leaves = structure.describe(result, lambda value: hasattr(value, "dtype"))[1]
    return [torch.as_tensor(leaf) for leaf in leaves]


def _leaves_like(tree: structure.Tree, result: Any) -> list[Any]:
    """What PyTorch returned at each output; a dynamic size is an output, though not a tensor."""
    return structure.bind(
        {"keys": ["result"], "positional": ["result"], "items": [tree]}, [result], {}
    )


def _describe_detections(share: float, count: int) -> str:
    if count == 0 and share == 1:
        return "neither finds anything, so this example shows little"
    return f"{share:.0%} of the detections agree (limit {LEAST_SHARE:.0%}); PyTorch has {count}"


def _describe(error: float) -> str:
    if math.isinf(error):
        return "with a different shape, NaN, infinity, zero or integer"
    return f"off by {error:.1e} of its scale"
