"""Whether two traces compute the same, told from their graphs alone."""

import contextlib
import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Node

from relay_frontend.pytorch.capture.mutation import written_by
from relay_frontend.pytorch.internals import OpOverload, tree_leaves
from relay_frontend.pytorch.nodes import name_of, named_arguments, shape_only_argument

Shape = tuple[int | None, ...]  # None is a size that data decides

# These come and go with the sizes that a trace can see. None changes the order of the elements.
_RESHAPES = {"view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze"}
_COPIES = {"alias", "detach", "detach_", "clone", "contiguous", "lift_fresh_copy"}
_COPIES_IF_ALIKE = {"to", "type_as", "_to_copy", "expand"}
_ANY_LENGTH = 2**62


class Print(NamedTuple):
    """Tensors with equal prints are equal. An empty one has no `elements`."""

    elements: int | None
    shape: Shape
    dtype: torch.dtype


class Fingerprints:
    """Gives each distinct computation a number, across all the programs that it is shown."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def number(self, *computation: Hashable) -> int:
        return self._numbers.setdefault(computation, len(self._numbers))

    def of_results(
        self, program: ExportedProgram, inputs: Sequence[Hashable], sizes: Mapping[Any, int]
    ) -> list[Any]:
        """`inputs` has a label for each input leaf, and `sizes` a value for each symbol."""
        labels = iter(inputs)
        sources = [
            next(labels) if spec.kind == InputKind.USER_INPUT else _label(program, spec.target)
            for spec in program.graph_signature.input_specs
        ]
        return _Reading(self, dict(sizes)).results(program.graph, sources)


def shape_at(tensor: torch.Tensor, sizes: Mapping[Any, int]) -> Shape:
    values = (sympy.sympify(size).xreplace(sizes) for size in tensor.shape)
    return tuple(None if getattr(n, "free_symbols", ()) else max(int(n), 0) for n in values)


def _label(program: ExportedProgram, name: Any) -> Hashable:
    """A literal is named by its place in the trace, so only its value says what it is."""
    if not str(name).rpartition(".")[2].startswith("lifted_tensor"):
        return str(name)
    literal: Any = program.constants[name]
    data = literal.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return hashlib.sha256(data.view(torch.uint8).numpy()).digest()


class _Reading:
    def __init__(self, fingerprints: Fingerprints, sizes: dict[Any, int]) -> None:
        self._number = fingerprints.number
        self._sizes = sizes
        self._prints: dict[Node, Any] = {}
        self._last_write: dict[torch.UntypedStorage, int] = {}

    def results(self, graph: Graph, sources: Sequence[Hashable]) -> list[Any]:
        for node, source in zip(graph.find_nodes(op="placeholder"), sources):
            self._prints[node] = self._print(node.meta.get("val"), self._number("input", source))
        for node in graph.nodes:
            if node.op == "call_function":
                self._prints[node] = self._call(node)
            elif node.op == "get_attr":  # a branch or a body
                body = getattr(graph.owning_module, node.target).graph
                self._prints[node] = tuple(self.results(body, range(len(body.nodes))))
        return [self._read(leaf) for leaf in tree_leaves(graph.output_node().args[0])]

    def _call(self, node: Node) -> Any:
        value = node.meta.get("val")
        if not isinstance(node.target, OpOverload):
            arguments = self._read((node.args, list(node.kwargs.items())))
            return self._print(value, self._number(node.target, arguments))
        self._select_nothing_from_nothing(node)
        if self._keeps_elements(node):
            source: Any = node.args[0]
            is_alias = _storage(source) is _storage(node)
            return self._print(value, (self._prints[source] if is_alias else self._read(source))[0])
        result = self._print(value, self._number(node.target, *self._arguments(node)))
        for written in written_by(node.target, node.args, node.kwargs):
            if self._prints[written].elements is not None:
                self._last_write[_storage(written)] = self._number("write", result)
        return result

    def _arguments(self, node: Node) -> list[Any]:
        arguments = list(map(self._read, named_arguments(node).values()))
        if (place := shape_only_argument(node.target)) is not None:
            arguments[place] = arguments[place][1:]
        if span := self._span(node):
            arguments[2:] = span
        return arguments

    def _span(self, node: Node) -> tuple[int, int, int] | None:
        """A slice's bounds, of which there are many spellings."""
        if node.target is not torch.ops.aten.slice.Tensor:
            return None
        source, axis, *bounds = map(self._read, named_arguments(node).values())
        if not all(isinstance(bound, int | None) for bound in bounds):
            return None
        length = source.shape[axis]
        return slice(*bounds).indices(_ANY_LENGTH if length is None else length)

    def _keeps_elements(self, node: Node) -> bool:
        name = name_of(node.target)
        if name not in _RESHAPES | _COPIES | _COPIES_IF_ALIKE | {"slice"}:
            return False
        source = self._read(node.args[0])
        result = self._print(node.meta["val"], 0)
        if source.dtype != result.dtype:
            return False
        is_alike = source.shape == result.shape
        if name == "slice":
            is_whole = self._span(node) == (0, _ANY_LENGTH, 1)
            return is_whole or (is_alike and source.shape[named_arguments(node)["dim"]] is not None)
        return is_alike or name not in _COPIES_IF_ALIKE

    def _select_nothing_from_nothing(self, node: Node) -> None:
        """A trace on an empty tensor knows how many of its elements a mask keeps."""
        sources = [self._prints[source] for source in node.all_input_nodes]
        if any(isinstance(source, Print) and source.elements is None for source in sources):
            size = self._read(named_arguments(node).get("minlength", 0))  # of `bincount`
            self._sizes |= dict.fromkeys(node.meta.get("unbacked_bindings") or (), size)

    def _print(self, value: Any, number: int | None) -> Any:
        if isinstance(value, torch.Tensor):
            shape = shape_at(value, self._sizes)
            return Print(None if 0 in shape else number, shape, value.dtype)
        kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
        if kind:
            with contextlib.suppress(TypeError, ZeroDivisionError):  # it has no value here
                return kind(value.node.expr.xreplace(self._sizes))
        return value if isinstance(value, int | float | str) else ("result", number)

    def _read(self, argument: Any) -> Any:
        """What an argument holds now, after any write to its memory."""
        if isinstance(argument, tuple | list):
            return tuple(map(self._read, argument))
        if not isinstance(argument, Node):
            return argument if argument == argument else "nan"
        found = self._prints[argument]
        if not isinstance(found, Print) or found.elements is None:
            return found
        if (write := self._last_write.get(_storage(argument))) is not None:
            return found._replace(elements=self._number(found.elements, write))
        return found


def _storage(node: Node) -> Any:
    return node.meta["val"].untyped_storage()
