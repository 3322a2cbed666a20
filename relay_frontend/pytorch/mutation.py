"""In-place operators: which can be read as their pure twins, and rewriting the rest away."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.overrides import TorchFunctionMode

from .internals import (
    HigherOrderOperator,
    OpOverload,
    get_proxy_mode,
    is_composite,
    overload_name,
    schema_of,
)
from .nodes import name_of
from .sizes import any_size, shape_env_of, without_guards


class ProtectOuterTensors(TorchFunctionMode):
    """Export would really change a tensor that is neither an input nor part of the module."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = name_of(func)
        writes = name == "__setitem__" or (name.endswith("_") and not name.startswith("_"))
        if writes and args and _is_real(args[0]) and get_proxy_mode():
            raise ValueError(
                f"it changes a tensor from outside the model in place, with {name}, "
                "but a compiled model keeps no state"
            )
        return func(*args, **(kwargs or {}))


def _is_real(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def functionalize(program: ExportedProgram) -> ExportedProgram:
    """`program` with no mutation, other than by nodes that have a `pure_twin`."""
    # Tracing again doubles the time of capture, and `relu_` or `+=` alone do not call for it.
    if any(_needs_tracing(node) for node in program.graph.nodes):
        # This trace meets no branch that export did not, and its new guards are about strides.
        with any_size(), without_guards(shape_env_of(program)):
            program = program.run_decompositions({})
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
    # A view's twin, or `copy`, would not keep the strides or the shape that later nodes expect.
    is_formula = twin is not None and (torch.Tag.pointwise in twin.tags or name in _ACTIVATIONS)
    return twin if is_formula else None


def _is_in_place(operator: OpOverload) -> bool:
    return schema_of(operator).is_mutable and operator.overloadpacket.__name__.endswith("_")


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
