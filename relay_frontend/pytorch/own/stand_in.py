"""One torch operator that stands for any of the users', and for their gradients, in a trace."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from relay_frontend.op.registry import Operator
from relay_frontend.own_operators import gradient_operator
from relay_frontend.pytorch.internals import with_autograd
from relay_frontend.pytorch.own.declared_shapes import declared_results
from schedules.records.spelling import OWN_PREFIX


@dataclass(frozen=True)
class Conversion:
    original: Callable[..., Any]  # PyTorch's own way to run it
    operator: Operator
    gradient: Callable[..., Any] | None
    keywords: Sequence[str] = ()  # the names of its last arguments, if those go only by name

    def call(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        count = len(args) - len(self.keywords)
        return function(*args[:count], **dict(zip(self.keywords, args[count:])))

    def results(self, args: Sequence[Any]) -> list[Tensor]:
        """Empty ones, as a fake kernel gives."""
        return declared_results(self.operator, args, self.call)


CONVERSIONS: dict[str, Conversion] = {}  # by the torch operator's overload, or the class's name


@dataclass(frozen=True)
class Call:
    """With `gradients` above 0, it is the backward call, whose first arguments are that many."""

    key: str
    args: Sequence[Any]
    gradients: int = 0

    @property
    def conversion(self) -> Conversion:
        return CONVERSIONS[self.key]

    def operator(self) -> Operator | None:
        own = self.conversion
        if not self.gradients:
            return own.operator
        name = own.operator.name.removeprefix(OWN_PREFIX)
        return gradient_operator(name, own.gradient, self.gradients) if own.gradient else None

    def traced(self) -> list[Tensor]:
        tensors: list[Tensor] = []
        sizes: list[torch.SymInt] = []

        def noted(value: Any) -> Any:
            for kind, name, found in ((Tensor, "tensor", tensors), (torch.SymInt, "size", sizes)):
                if isinstance(value, kind):
                    found.append(value)  # type: ignore[attr-defined]
                    return {name: len(found) - 1}  # type: ignore[arg-type]
            if isinstance(value, torch.SymFloat):
                return float(value)
            raise TypeError(f"{self.key} cannot be given a {type(value).__name__}")

        text = json.dumps([self.key, self.args, self.gradients], default=noted)
        return list(torch.ops.topi_ext.own(tensors, sizes, text))

    @classmethod
    def of(cls, tensors: Sequence[Any], sizes: Sequence[Any], text: str) -> "Call":
        def value(note: dict[str, int]) -> Any:
            return tensors[note["tensor"]] if "tensor" in note else sizes[note["size"]]

        return cls(*json.loads(text, object_hook=value))


def gradients_of(key: str, grads: Sequence[Tensor], args: Sequence[Any]) -> list[Tensor | None]:
    """One for each of `args`."""
    results = iter(Call(key, [*grads, *args], len(grads)).traced())
    found = [next(results) if isinstance(arg, Tensor) else None for arg in args]
    return [x if x is not None and x.is_floating_point() else None for x in found]


@torch.library.custom_op("topi_ext::own", mutates_args=())
def _own(tensors: list[Tensor], sizes: list[int], text: str) -> list[Tensor]:
    """As PyTorch would, for `verify` and for other backends."""
    call = Call.of(tensors, sizes, text)
    grads, args = call.args[: call.gradients], call.args[call.gradients :]
    if not grads:
        return [
            x.clone(memory_format=torch.contiguous_format)
            for x in _listed(call.conversion.call(call.conversion.original, args))
        ]
    with with_autograd():
        args = [
            x.detach().requires_grad_(x.is_floating_point()) if isinstance(x, Tensor) else x
            for x in args
        ]
        pairs = [
            (y, g)
            for y, g in zip(_listed(call.conversion.call(call.conversion.original, args)), grads)
            if y.requires_grad
        ]
        torch.autograd.backward(*zip(*pairs))
    inputs = (x for x in args if isinstance(x, Tensor))
    return [x.new_zeros(x.shape) if x.grad is None else x.grad.contiguous() for x in inputs]


@_own.register_fake
def _(tensors: list[Tensor], sizes: list[int], text: str) -> list[Tensor]:
    call = Call.of(tensors, sizes, text)
    if not call.gradients:
        return call.conversion.results(call.args)
    return [x.new_empty(x.shape) for x in call.args[call.gradients :] if isinstance(x, Tensor)]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    tensors, ctx.sizes, ctx.text = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    call = Call.of(ctx.saved_tensors, ctx.sizes, ctx.text)
    results = zip(call.args, gradients_of(call.key, grads, call.args))
    # PyTorch takes an empty list for one of tensors.
    of_sizes: list[Tensor] | None = None if ctx.sizes else []
    return [grad for arg, grad in results if isinstance(arg, Tensor)], of_sizes, None


_own.register_autograd(_backward, setup_context=_remember)


def _listed(result: Any) -> list[Tensor]:
    return list(result) if isinstance(result, tuple | list) else [result]
