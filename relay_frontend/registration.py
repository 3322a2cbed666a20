"""`register_op`: one call makes an operator of a user's formula, for every route."""

from collections.abc import Callable, Mapping
from typing import Any

from relay_frontend.op.registry import Operator
from relay_frontend.own_operators import own_operator
from schedules.planning.own_declaration import Schedule


def register_op(
    name: str,
    compute: Callable[..., Any],
    *,
    converts: str | type | None = None,
    schedules: Mapping[str, Schedule] | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Operator:
    """Make a graph operator of `compute`, a function from `te.Tensor`s and options to `te.Tensor`s.

    `converts` is the name of a torch operator, or a `torch.autograd.Function`, that it then
    stands for. `schedules` has a `function(schedule, knobs)` for "llvm", "cuda" or both.
    `gradient` declares the inputs' gradients, from the outputs' and `compute`'s arguments.

    Call the result with Relax tensors in place of the `te` ones, in a converter or on a
    `BlockBuilder`. Registering a name again replaces its declaration.
    """
    if gradient is not None and (converts is None or not callable(gradient)):
        raise TypeError(f"{name}: gradient is a function, and needs converts= for what to train")
    operator = own_operator(name, compute, schedules)
    if converts is not None:
        from relay_frontend.pytorch.own.routes import convert_with

        convert_with(converts, operator, gradient)
    return operator
