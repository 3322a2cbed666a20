"""In-place operators: which can be read as their pure twins, and rewriting the rest away."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.overrides import TorchFunctionMode

from relay_frontend.pytorch.capture.size_guards import any_size, shape_env_of, without_guards
from relay_frontend.pytorch.internals import (
    HigherOrderOperator,
    OpOverload,
    get_proxy_mode,
    is_composite,
    overload_name,
    schema_of,
    tree_leaves,
    without_stack_traces,
)
from relay_frontend.pytorch.nodes import name_of

_DATA: Any = torch.Tensor.data
# By name too, since a program from a file does not show which of its tensors share memory.
_UNDECLARED_VIEWS = {
    *("meshgrid", "broadcast_tensors", "sum_to_size", "type_as", "_unsafe_view"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "dropout", "feature_dropout", "alpha_dropout"),
}
_WRITING_METHODS = {"__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"}


class ProtectOuterTensors(TorchFunctionMode):
    """Export would really change a tensor that is neither an input nor part of the module."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or not get_proxy_mode():
            return func(*args, **kwargs)
        # Export follows neither reading `data` nor assigning to it.
        if func == _DATA.__get__:
            return args[0].detach()
        if func == _DATA.__set__:
            if _is_same_view(*args):  # as `y.data += 1` ends
                return None
            raise ValueError("it assigns to a tensor's .data, but a compiled model keeps no state")
        if any(map(is_real, tree_leaves(targets_of(name_of(func), args, kwargs)))):
            raise ValueError(
                f"it changes a tensor from outside the model in place, with {name_of(func)}, "
                "but a compiled model keeps no state"
            )
        return func(*args, **kwargs)


def targets_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """What a call of a torch function writes to."""
    is_in_place = name.endswith("_") and not name.endswith("__")
    if is_in_place or name in _WRITING_METHODS or kwargs.get("inplace"):
        return [*args, *kwargs.values()][:1]
    return [kwargs.get("out")]


def _is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    layouts = {str((x.shape, x.stride(), x.storage_offset(), x.dtype)) for x in (a, b)}
    return a.untyped_storage() is b.untyped_storage() and len(layouts) == 1


def is_real(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def written_by(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments, be they tensors or nodes, whose elements an operator changes."""
    if not isinstance(target, OpOverload) or not schema_of(target).is_mutable:
        return []
    if torch.Tag.inplace_view in target.tags:
        return []
    written = [
        args[place] if place < len(args) else kwargs.get(parameter.name)
        for place, parameter in enumerate(schema_of(target).arguments)
        if parameter.alias_info and parameter.alias_info.is_write
    ]
    return [leaf for leaf in tree_leaves(written) if leaf is not None]


def functionalize(program: ExportedProgram) -> ExportedProgram:
    """`program` with no mutation, other than by nodes that have a `pure_twin`."""
    # Tracing again doubles the time of capture, and `relu_` or `+=` alone do not call for it.
    if any(_needs_tracing(node) for node in program.graph.nodes):
        # This trace meets no branch that export did not, and its new guards are about strides.
        with (
            any_size(),
            without_guards(shape_env_of(program)),
            without_stack_traces(),
            _keeping_layers(program),
        ):
            try:
                program = program.run_decompositions(_spelling_out_views(program))
            except RuntimeError as error:
                if "is mutated" not in str(error):
                    raise
                raise ValueError(
                    "the model changes a constant tensor in place, but a compiled model keeps no "
                    "state; change a clone() instead"
                ) from error
    changed = [
        str(spec.target)
        for spec in program.graph_signature.output_specs
        if spec.kind.name.endswith("_MUTATION")
    ]
    if changed:
        raise ValueError(
            f"the model changes {', '.join(changed)} in place, but a compiled model keeps no "
            "state and leaves its inputs as they are; change a clone() instead"
        )
    return program


@contextlib.contextmanager
def _keeping_layers(program: ExportedProgram) -> Iterator[None]:
    """Traced again, the nodes of an autocast block keep their layers only if it is interpreted."""
    modules = (m for m in program.graph_module.modules() if isinstance(m, GraphModule))
    nodes = (node for module in modules for node in module.graph.nodes)
    with contextlib.ExitStack() as patches:
        for node in (node for node in nodes if name_of(node.target) == "wrap_with_autocast"):
            body = next(source for source in node.all_input_nodes if source.op == "get_attr")
            block = getattr(node.graph.owning_module, str(body.target))
            patches.enter_context(mock.patch.dict(vars(block), forward=Interpreter(block).run))
        yield


def is_undeclared_view(node: Node) -> bool:
    """Whether a result may share an argument's memory, though its operator's schema is silent."""
    target = node.target
    if not isinstance(target, OpOverload) or any(r.alias_info for r in schema_of(target).returns):
        return False
    if name_of(target) == "einsum":
        return len(node.all_input_nodes) == 1
    own = _storages([node])
    return name_of(target) in _UNDECLARED_VIEWS or not own.isdisjoint(
        _storages(node.all_input_nodes)
    )


def _storages(nodes: list[Node]) -> set[torch.UntypedStorage]:
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return {x.untyped_storage() for x in values if isinstance(x, torch.Tensor)}


def _spelling_out_views(program: ExportedProgram) -> dict[Any, Any]:
    """The rewriting takes each operator at its schema's word, and would lose a write to these."""
    operators: set[Any] = {node.target for node in program.graph.nodes if is_undeclared_view(node)}
    formulas = torch.export.default_decompositions() if operators else {}
    return {operator: formulas[operator] for operator in operators if operator in formulas}


def pure_twin(node: Node) -> OpOverload | None:
    """The out-of-place form of `node`'s operator, if nothing else can see what it overwrites."""
    target = node.target
    if not isinstance(target, OpOverload) or not _is_in_place(target):
        return None
    written = node.args[0]
    assert isinstance(written, Node)
    dtypes = {getattr(source.meta.get("val"), "dtype", None) for source in node.all_input_nodes}
    if len(written.users) > 1 or len(dtypes - {None}) > 1 or not _owns_memory(written):
        return None
    name = target.overloadpacket.__name__.removesuffix("_")
    packet = getattr(getattr(torch.ops, target.namespace), name, None)
    twin = getattr(packet, overload_name(target), None)
    if name == "detach":  # it changes no element, and follows every `torch.tensor([...])`
        return twin
    # A view's twin, or `copy`, would not keep the strides or the shape that later nodes expect.
    is_formula = twin is not None and (torch.Tag.pointwise in twin.tags or name in _ACTIVATIONS)
    return twin if is_formula and name not in _GIVE_BOOL else None


def _is_in_place(operator: OpOverload) -> bool:
    return schema_of(operator).is_mutable and operator.overloadpacket.__name__.endswith("_")


# In place, these write 0 and 1 in their operand's dtype.
_GIVE_BOOL = {
    *("eq", "ne", "lt", "le", "gt", "ge"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
}
_ACTIVATIONS = {"hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "relu6"}
# Composite operators may return their input although their schema does not say so.
_FRESH_COMPOSITES = {"conv2d", "linear", "batch_norm", "max_pool2d", "adaptive_avg_pool2d"}


def _owns_memory(node: Node) -> bool:
    target = node.target
    if not isinstance(target, OpOverload):
        return False
    if schema_of(target).is_mutable:
        return pure_twin(node) is not None
    if is_composite(target):
        return target.overloadpacket.__name__ in _FRESH_COMPOSITES
    return not target.is_view and target.overloadpacket.__name__ != "_unsafe_view"


def _needs_tracing(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return schema_of(node.target).is_mutable and pure_twin(node) is None
    return isinstance(node.target, HigherOrderOperator)  # such as a `no_grad` block
