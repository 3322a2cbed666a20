"""`as_strided`, restated so that it reads values, and not memory.

Our values do not lie as PyTorch's do, and a view's is not part of its source's. So each call
becomes `topi_ext::strided`, which names the whole source and the order in which the trace laid it.
"""

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.library import custom_op
from torch.overrides import TorchFunctionMode

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.importing.builder import Refused
from relay_frontend.pytorch.capture.mutation import is_undeclared_view, written_by
from relay_frontend.pytorch.capture.objects.preserving import preserved
from relay_frontend.pytorch.capture.records import with_dataclasses
from relay_frontend.pytorch.internals import HigherOrderOperator, flat_inputs
from relay_frontend.pytorch.nodes import layer_of, name_of, named_arguments, operator_name
from relay_frontend.runtime.structure import Tree

_ATEN = torch.ops.aten
_READS = (_ATEN.as_strided.default, _ATEN.as_strided_copy.default)
# Their results lie the same way however their arguments do.
_LAY_OUT_AFRESH = {"linear", "embedding", "mm", "addmm", "bmm", "baddbmm"}
_ARITHMETIC = {"Add": operator.add, "Mul": operator.mul, "Max": torch.sym_max, "Min": torch.sym_min}
_ARITHMETIC |= {"FloorDiv": operator.floordiv}
_ROUNDING = 1e-2  # of the largest value: more than another layout rounds, even in 16 bits


@custom_op("topi_ext::strided", mutates_args=())
def strided(
    x: Tensor, order: Sequence[int], size: Sequence[int], stride: Sequence[int], offset: int
) -> Tensor:
    """`as_strided` of a copy of `x` that has its axes in memory in `order`, the outermost first."""
    return x.permute(tuple(order)).flatten()[offset:].clone().as_strided(size, stride)


@strided.register_fake
def _(x: Tensor, _order: Any, size: Sequence[int], stride: Sequence[int], _offset: int) -> Tensor:
    return x.new_empty_strided(size, stride)


def reads_strides(program: ExportedProgram) -> bool:
    return any(node.target in _READS and node.users for node in program.graph.nodes)


def with_explicit_strides(program: ExportedProgram) -> ExportedProgram:
    """A copy of `program`, which must be as it was traced: functionalising changes strides."""
    graph = copy.deepcopy(program.graph)
    bodies = [m.graph for m in program.graph_module.modules() if isinstance(m, GraphModule)][1:]
    blocks_write = any(_written(node) for body in bodies for node in body.nodes)
    for node in reversed(list(graph.nodes)):  # so that each one's sources are still as traced
        if node.target in _READS and node.users:
            try:
                _restate(node, blocks_write)
            except Refused as refusal:
                name = f"{operator_name(node.target)} {refusal}"
                raise UnsupportedOperatorError({name: [layer_of(node)]}) from None
    return ExportedProgram(
        program.graph_module,
        graph,
        copy.deepcopy(program.graph_signature),
        program.state_dict,
        program.range_constraints,
        program.module_call_graph,
        program.example_inputs,
        program.constants,
        verifiers=program.verifiers,
    )


def _restate(node: Node, blocks_write: bool) -> None:
    source, size, stride, offset = named_arguments(node).values()
    is_view = node.target is _ATEN.as_strided.default
    nodes = list(node.graph.nodes)
    earlier, later = nodes[: nodes.index(node)], nodes[nodes.index(node) :]
    # A program from a file shows neither which tensors share memory, nor where a view starts.
    shows_memory = is_view and _share_memory(node, source)
    for written in _written_by_all(later, blocks_write) if is_view else ():
        if not shows_memory or _share_memory(written, source):
            raise Refused("of a tensor that is later changed in place")
    if offset is not None and not shows_memory and _may_be_view(source):
        raise Refused("with a storage_offset, of a view whose own offset is not known")
    whole, order = _owner_of_memory(source, earlier)
    start = _formula(_traced(whole).storage_offset())
    if offset is None:
        first = _formula(_traced(source).storage_offset())
    else:
        first = _formula(map_arg(offset, _traced))
    with node.graph.inserting_before(node):
        arguments = whole, order, size, stride, _computed(first - start, node.graph, earlier)
        if is_view:
            node.target, node.args = torch.ops.topi_ext.strided.default, arguments
            node.kwargs = {}
            return
        read = node.graph.call_function(torch.ops.topi_ext.strided.default, arguments)
    read.meta = dict(node.meta)
    node.target, node.args = _ATEN.clone.default, (read,)
    node.kwargs = {"memory_format": torch.contiguous_format}


def _written_by_all(nodes: list[Node], blocks_write: bool) -> Iterator[Node]:
    for node in nodes:
        is_block = blocks_write and isinstance(node.target, HigherOrderOperator)
        yield from node.all_input_nodes if is_block else _written(node)


def _written(node: Node) -> list[Node]:
    return written_by(node.target, node.args, node.kwargs)


def _may_be_view(node: Node) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node
    assert isinstance(maker, Node)
    return bool(getattr(maker.target, "is_view", False) or _written(maker)) or is_undeclared_view(
        maker
    )


def _owner_of_memory(source: Node, earlier: list[Node]) -> tuple[Node, list[int]]:
    """The last tensor that holds all that is known of the memory, and the order of its axes."""
    dtype = _traced(source).dtype
    family = [n for n in earlier if _share_memory(n, source) and _traced(n).dtype == dtype]
    extent = _extent(family[0])
    for node in reversed(family):
        if _extent(node) == extent and (order := _order_in_memory(_traced(node))) is not None:
            return node, order
    raise Refused("of a tensor whose memory has gaps or overlaps")


def _extent(node: Node) -> tuple[Any, Any]:
    traced = _traced(node)
    return _unclamped(traced.storage_offset()), _unclamped(traced.numel())


def _order_in_memory(traced: Tensor) -> list[int] | None:
    """The axes from the outermost, if the elements fill their memory."""
    sizes = list(map(_unclamped, traced.shape))
    strides = list(map(_unclamped, traced.stride()))
    order = [axis for axis, size in enumerate(sizes) if size == 1 or 0 in sizes]
    step = sympy.S.One
    while rest := [axis for axis in range(len(sizes)) if axis not in order]:
        inner = next((axis for axis in rest if strides[axis] == step), None)
        if inner is None:
            return None
        order.insert(0, inner)
        step = sympy.expand(step * sizes[inner])
    return order


def _computed(formula: Any, graph: Graph, earlier: list[Node]) -> Node | int:
    """A node for a formula of the sizes that `earlier` nodes have."""

    def call(function: Any, *arguments: Any) -> Node:
        node = graph.call_function(function, arguments)
        node.meta["val"] = function(*map_arg(arguments, _traced))
        return node

    if formula.is_Integer:
        return int(formula)
    for node in earlier:
        traced = _traced(node)
        if isinstance(traced, torch.SymInt) and _formula(traced) == formula:
            return node
        for axis, size in enumerate(traced.shape if isinstance(traced, Tensor) else ()):
            if _formula(size) == formula:
                return call(_ATEN.sym_size.int, node, axis)
    if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
        function, terms = operator.mul, [formula.base] * int(formula.exp)
    elif type(formula).__name__ in _ARITHMETIC:
        function, terms = _ARITHMETIC[type(formula).__name__], formula.args
    else:
        raise Refused(f"of a view that starts at {formula}")
    parts = (_computed(term, graph, earlier) for term in terms)
    return functools.reduce(functools.partial(call, function), parts)


def _traced(node: Node) -> Any:
    return node.meta.get("val")


def _share_memory(a: Node, b: Node) -> bool:
    first, second = _traced(a), _traced(b)
    return isinstance(first, Tensor) and first.untyped_storage() is second.untyped_storage()


def _formula(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _unclamped(size: Any) -> Any:
    """In the strides of a tensor that is not empty, `max(1, size)` is the size."""
    return sympy.expand(
        _formula(size).replace(
            lambda part: type(part).__name__ == "Max" and len(part.args) == 2 and 1 in part.args,
            lambda part: sympy.Mul(*part.args),
        )
    )


def assumed_layouts(program: ExportedProgram) -> dict[int, Tree]:
    """By an input's place, how it must lie in a call for `program` to read what PyTorch would."""
    specs = program.graph_signature.input_specs
    placeholders = zip(program.graph.find_nodes(op="placeholder"), specs)
    inputs = [node for node, spec in placeholders if spec.kind == InputKind.USER_INPUT]
    reads = [node for node in program.graph.nodes if node.target in _READS and node.users]
    placed = [node for node in reads if named_arguments(node)["storage_offset"] is not None]
    give_strides = _reached_from(reads, _may_take_strides)
    give_offsets = _reached_from(placed, _may_be_view)
    layouts: dict[int, Tree] = {}
    for place, node in enumerate(inputs):
        if node in give_strides:
            traced = _traced(node)
            order = list(range(traced.dim())) if _is_packed(traced) else _order_in_memory(traced)
            if order is None:
                name = "aten.as_strided of what is made from an example with gaps or overlaps"
                raise UnsupportedOperatorError({name: [layer_of(reads[0])]})
            layouts[place] = {"order": order}
            if node in give_offsets:
                offset = traced.storage_offset()
                layouts[place]["offset"] = offset if isinstance(offset, int) else offset.node.hint
    return layouts


def _reached_from(reads: list[Node], passes_on: Callable[[Node], bool]) -> set[Node]:
    """The tensors behind the sources of `reads`, as far back as each node `passes_on`."""
    reached: set[Node] = set()
    pending = [read.all_input_nodes[0] for read in reads]
    while pending:
        node = pending.pop()
        if node not in reached and isinstance(_traced(node), Tensor | tuple | list):
            reached.add(node)
            pending += node.all_input_nodes if passes_on(node) else ()
    return reached


def _is_packed(traced: Tensor) -> bool:
    """Whether it is contiguous. Asking a traced tensor would add guards."""
    order = _order_in_memory(traced)
    long = [axis for axis in order or () if _formula(traced.shape[axis]) != 1]
    return order is not None and long == sorted(long)


def _may_take_strides(node: Node) -> bool:
    is_reordered = node.kwargs.get("memory_format") not in (None, torch.preserve_format)
    is_copy = node.target is _ATEN.clone.default
    return not (is_copy and is_reordered) and name_of(node.target) not in _LAY_OUT_AFRESH


def refuse_other_layouts(
    module: torch.nn.Module, program: ExportedProgram, args: Any, kwargs: Any
) -> None:
    """On the examples as they were given, the model must read what `program` reads.

    The trace had contiguous copies of them, and only predicted how PyTorch lays out each result.
    """
    with torch.no_grad(), preserved(module, (args, kwargs)):
        try:
            with _Reads() as ours:
                program.graph_module(*flat_inputs(program, args, kwargs))
            with _Reads() as theirs:
                module(*with_dataclasses(args), **with_dataclasses(kwargs))
        except (RuntimeError, IndexError):  # an example's values need not be valid ones
            return
    for value in ours.values:
        if not any(_is_close(value, other) for other in theirs.values):
            raise ValueError(
                f"as_strided reads a tensor of shape {tuple(value.shape)} from memory whose layout "
                "a compiled model cannot know, such as that of an example that is a view or is "
                "channels last; call .contiguous() on its source, or give a copy of the example"
            )


class _Reads(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.values: list[Tensor] = []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if name_of(func) in ("as_strided", "as_strided_copy", "strided"):
            self.values.append(result.clone())
        return result


def _is_close(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or not a.numel():
        return a.shape == b.shape
    a, b = (
        side.nan_to_num(0, 0, 0) if side.is_floating_point() else side.double() for side in (a, b)
    )
    return bool((a - b).abs().max() <= _ROUNDING * a.abs().max())
