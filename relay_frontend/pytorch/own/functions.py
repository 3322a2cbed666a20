"""A `torch.autograd.Function` as one call, so that no trace looks inside it."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from relay_frontend.pytorch.own.stand_in import Call, gradients_of

_FORWARDS: dict[type, Callable[..., Any]] = {}  # what stands for each class's own
_one_trace = threading.RLock()  # or one could put back another's stand-in


def key_of(function: type) -> str:
    return f"{function.__module__}.{function.__qualname__} at {id(function):#x}"


def stand_in_for(function: type[torch.autograd.Function]) -> None:
    if function in _FORWARDS:
        return
    key = key_of(function)
    has_context = function.setup_context is torch.autograd.Function.setup_context
    parameters = list(inspect.signature(function.forward).parameters.values())[has_context:]
    defaults = [parameter.default for parameter in parameters]

    def completed(args: tuple[Any, ...]) -> list[Any]:
        return [*args, *(x for x in defaults[len(args) :] if x is not inspect.Parameter.empty)]

    @torch.compiler.allow_in_graph
    def results(*args: Any) -> Any:
        found = Call(key, completed(args)).traced()
        return found[0] if len(found) == 1 else tuple(found)

    @torch.compiler.allow_in_graph
    def gradients(count: int, *values: Any) -> list[Tensor]:
        found = gradients_of(key, values[:count], completed(values[count:]))
        return [gradient for gradient in found if gradient is not None]

    # TorchDynamo follows these three in place of the class's own.
    def remember(ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*[arg for arg in args if isinstance(arg, Tensor)])
        ctx.topi_ext_options = [None if isinstance(arg, Tensor) else (arg,) for arg in args]

    def forward(*args: Any) -> Any:
        if has_context:
            remember(args[0], args[1:], None)
        return results(*args[int(has_context) :])

    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        tensors = list(ctx.saved_tensors)
        args = [tensors.pop(0) if option is None else option[0] for option in ctx.topi_ext_options]
        found = list(gradients(len(grads), *grads, *args))
        return tuple(
            [
                found.pop(0) if isinstance(x, Tensor) and x.is_floating_point() else None
                for x in args
            ]
        )

    substitutes = {"forward": forward, "backward": backward, "setup_context": remember}
    for name, substitute in substitutes.items():
        if (own := getattr(function, name)) is not getattr(torch.autograd.Function, name):
            torch.compiler.substitute_in_graph(own, skip_signature_check=True)(substitute)
    _FORWARDS[function] = lambda *args: results(*args[has_context:])


@contextlib.contextmanager
def opaque_functions() -> Iterator[None]:
    """For a trace on this thread. Other threads still get each class's own `forward`."""
    tracer = threading.get_ident()

    def replacing(function: Any) -> contextlib.AbstractContextManager[Any]:
        own, stand_in = function.forward, _FORWARDS[function]

        @functools.wraps(own)
        def forward(*args: Any) -> Any:
            return (stand_in if threading.get_ident() == tracer else own)(*args)

        return mock.patch.object(function, "forward", staticmethod(forward))

    with contextlib.ExitStack() as stack:
        if _FORWARDS:
            stack.enter_context(_one_trace)
        for function in _FORWARDS:
            stack.enter_context(replacing(function))
        yield
