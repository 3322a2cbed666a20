"""The values of tensors that follow from weights and literals alone, for code that reads them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node, map_arg

from relay_frontend.pytorch.capture.mutation import is_real, written_by
from relay_frontend.pytorch.capture.torchscript.known import eagerly
from relay_frontend.pytorch.internals import (
    HigherOrderOperator,
    OpOverload,
    TorchDispatchMode,
    tree_leaves,
    tree_map_only,
)
from relay_frontend.pytorch.nodes import ancestors, name_of, shape_only_argument

# Not `_local_scalar_dense`: it comes in `torch.compile`'s graphs, whose weights change.
_READS = {"item", "is_nonzero", "equal", "allclose"}
_RANDOM = torch.Tag.nondeterministic_seeded


def weights_of(module: torch.nn.Module) -> list[torch.Tensor]:
    """In the order in which export makes them the first inputs of its graph."""
    parameters = module.named_parameters(remove_duplicate=False)
    return [tensor for _, tensor in (*parameters, *module.named_buffers(remove_duplicate=False))]


def reads_a_constant(graph: Graph, inputs: list[Node]) -> bool:
    """Whether Python asked for the value of a tensor that no input affects."""
    varying = set(inputs)
    for node in graph.nodes:
        ignored = shape_only_argument(node.target)
        sources = [arg for place, arg in enumerate(node.args) if place != ignored]
        if any(isinstance(x, Node) and x in varying for x in tree_leaves((sources, node.kwargs))):
            varying.add(node)
        elif node.op == "call_function" and name_of(node.target) in _READS:
            return True
    return False


def constants_read(program: ExportedProgram) -> dict[Node, Any]:
    """Each `item` that no input affects, and its value, in a program that the user exported."""
    tensors = {**program.constants, **program.state_dict}
    specs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    values = {node: tensors[spec.target] for node, spec in specs if spec.target in tensors}
    reads = {}
    for read in program.graph.nodes:
        if name_of(read.target) not in ("item", "_local_scalar_dense"):
            continue
        if isinstance(read.meta.get("val"), torch.SymInt):  # it may name a size, which a run finds
            continue
        needed = ancestors([read]) - values.keys()
        if all(map(_is_repeatable, needed)):
            for node in sorted(needed):
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                with torch.no_grad():
                    values[node] = node.target(*args, **kwargs)
            reads[read] = values[read]
    return reads


def _is_repeatable(node: Node) -> bool:
    if not isinstance(node.target, OpOverload):
        return node.op == "call_function" and not isinstance(node.target, HigherOrderOperator)
    return node.target.namespace == "aten" and _RANDOM not in node.target.tags


@contextlib.contextmanager
def following_constants(module: torch.nn.Module) -> Iterator[None]:
    """While `module` is traced, a constant tensor gives its value to Python code that asks."""
    forward = module.forward
    weights = weights_of(module)

    @functools.wraps(forward)
    def following(*args: Any, **kwargs: Any) -> Any:
        with _KnownConstants(weights_of(module), weights):  # by now its weights are fake
            return forward(*args, **kwargs)

    with mock.patch.dict(vars(module), forward=following):
        yield


class _KnownConstants(TorchDispatchMode):
    """Computes a real twin of each constant fake tensor, and answers from it when one is read."""

    supports_higher_order_operators = True

    def __init__(self, fakes: list[torch.Tensor], weights: list[torch.Tensor]) -> None:
        super().__init__()
        self._twins = {id(fake): (fake, weight) for fake, weight in zip(fakes, weights)}
        self._own: set[torch.UntypedStorage] = set()  # of twins that the user has no share in
        self._overwritten: set[torch.UntypedStorage] = set()  # with values that we do not know

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (real := self._real_arguments(func, args, kwargs)) is None:
            self._overwritten.update(x.untyped_storage() for x in written_by(func, args, kwargs))
            return func(*args, **kwargs)
        with eagerly():
            values = func(*real[0], **real[1])
        if torch.Tag.data_dependent_output in func.tags:
            return values
        if torch.Tag.dynamic_output_shape in func.tags:
            results = tree_map_only(torch.Tensor, _fake_like, values)
        else:
            results = func(*args, **kwargs)
        for result, value in zip(tree_leaves(results), tree_leaves(values)):
            if isinstance(result, torch.Tensor):
                self._twins[id(result)] = result, value
                if not func.is_view:
                    self._own.add(value.untyped_storage())
        return results

    def _real_arguments(self, func: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        if func.namespace != "aten" or _RANDOM in func.tags:
            return None
        place = shape_only_argument(func)
        if place is not None and all(isinstance(size, int) for size in args[place].shape):
            shape, dtype = args[place].shape, args[place].dtype
            if not written_by(func, args, kwargs):
                with eagerly():
                    args = (*args[:place], torch.empty(shape, dtype=dtype), *args[place + 1 :])
        if not all(map(self._is_known, tree_leaves((args, kwargs)))):
            return None
        real = tree_map_only(torch.Tensor, self._twin, (args, kwargs))
        is_ours = all(x.untyped_storage() in self._own for x in written_by(func, *real))
        return real if is_ours else None

    def _is_known(self, value: Any) -> bool:
        if not isinstance(value, torch.Tensor):
            return not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        has_twin = is_real(value) or id(value) in self._twins
        return has_twin and value.untyped_storage() not in self._overwritten

    def _twin(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if is_real(tensor) else self._twins[id(tensor)][1]


def _fake_like(value: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)
