"""Every way in which PyTorch calls an operator leads to the user's declaration."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from relay_frontend.op.registry import Operator
from relay_frontend.pytorch.internals import OpOverload, has_fake_kernel, schema_of
from relay_frontend.pytorch.own.functions import key_of, stand_in_for
from relay_frontend.pytorch.own.stand_in import CONVERSIONS, Call, Conversion


def convert_with(source: Any, operator: Operator, gradient: Callable[..., Any] | None) -> None:
    if isinstance(source, type) and issubclass(source, torch.autograd.Function):
        CONVERSIONS[key_of(source)] = Conversion(source.apply, operator, gradient)  # type: ignore[attr-defined]
        stand_in_for(source)
        return
    overload = _overload_named(source)
    keywords = [p.name for p in schema_of(overload).arguments if p.kwarg_only]
    CONVERSIONS[str(overload)] = Conversion(overload, operator, gradient, keywords)
    if not has_fake_kernel(overload):
        torch.library.register_fake(overload, functools.partial(_fake, overload))


def with_own_gradients(module: GraphModule) -> None:
    """In a graph of TorchDynamo's, before AOTAutograd would take each operator's own gradient."""
    for node in module.graph.nodes:
        overload = getattr(node.target, "default", node.target)
        own = CONVERSIONS.get(str(overload)) if isinstance(overload, OpOverload) else None
        if own and own.gradient:
            node.target = _differentiable(overload)
    module.recompile()


def _differentiable(overload: OpOverload) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return _as_returned(
            overload, Call(str(overload), _in_order(overload, args, kwargs)).traced()
        )

    return call


def _fake(overload: OpOverload, *args: Any, **kwargs: Any) -> Any:
    results = CONVERSIONS[str(overload)].results(_in_order(overload, args, kwargs))
    return _as_returned(overload, results)


def _in_order(overload: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    rest = schema_of(overload).arguments[len(args) :]
    return [*args, *(kwargs.get(parameter.name, parameter.default_value) for parameter in rest)]


def _as_returned(overload: OpOverload, results: list[torch.Tensor]) -> Any:
    returns = schema_of(overload).returns
    if len(returns) == 1 and isinstance(returns[0].type, torch.ListType):
        return results
    if len(returns) != len(results):
        raise ValueError(
            f"{overload} returns {len(returns)} tensors, but its declaration {len(results)}"
        )
    return results[0] if len(results) == 1 else tuple(results)


def _overload_named(name: Any) -> OpOverload:
    if not isinstance(name, str):
        raise TypeError(
            f'converts is a name such as "mylib::my_op", or a torch.autograd.Function, not {name!r}'
        )
    namespace, _, rest = name.replace("::", ".").partition(".")
    packet, _, overload = rest.partition(".")
    try:
        found: OpOverload = getattr(
            getattr(getattr(torch.ops, namespace), packet), overload or "default"
        )
    except (AttributeError, RuntimeError):
        raise ValueError(
            f"PyTorch has no operator {name!r}: define it or import its library first"
        ) from None
    if schema_of(found).is_mutable:
        raise ValueError(f"{name} writes to its arguments, which a declaration cannot")
    return found
