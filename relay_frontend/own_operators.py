"""Users' operators: their layouts and their gradients, found from their declarations."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tvm import te, tirx

from relay_frontend.op.layouts import Choice, Held, Options
from relay_frontend.op.registry import Operator, register
from schedules.kernel.estimate import estimate
from schedules.planning.own_declaration import (
    LAYOUT,
    SCHEDULED,
    OwnDeclaration,
    Schedule,
    bound_call,
)
from schedules.records.spelling import OWN_PREFIX
from topi_ext.language.expressions import dtype_of
from topi_ext.language.requirements import require_shape
from topi_ext.language.sizes import as_index, is_one, shape_of
from topi_ext.language.stage import requiring

_TARGETS = ("llvm", "cuda")


def own_operator(
    name: str, compute: Callable[..., Any], schedules: Mapping[str, Schedule] | None = None
) -> Operator:
    if not isinstance(name, str) or not name or not callable(compute):
        raise TypeError(f"register_op takes a name and a function, not {name!r} and {compute!r}")
    schedules = {} if schedules is None else schedules
    if not isinstance(schedules, Mapping) or not all(map(callable, schedules.values())):
        raise TypeError(
            f'{name}: schedules is a dict such as {{"llvm": function}}, not {schedules!r}'
        )
    if unknown := [kind for kind in schedules if kind not in _TARGETS]:
        raise ValueError(
            f"{name}: there is a schedule for {unknown[0]!r}, but targets are {_TARGETS}"
        )
    declaration = OwnDeclaration(name, compute, dict(schedules))
    return register(declaration, None, functools.partial(_layout, declaration), OWN_PREFIX + name)


def giving_only(operator: Operator, place: int) -> Operator:
    assert isinstance(operator.compute, OwnDeclaration)
    declaration = replace(operator.compute, only=place)
    return replace(operator, compute=declaration, layout=functools.partial(_layout, declaration))


def part_of(name: str, compute: Callable[..., Any], input_names: Sequence[str]) -> Operator:
    """A piece that a pass has cut from the operator of that name."""
    declaration = OwnDeclaration(name, compute, names=input_names)
    layout = functools.partial(_layout, declaration)
    return Operator(f"{OWN_PREFIX}{name}.{compute.__name__}", declaration, None, layout)


def gradient_operator(name: str, gradient: Callable[..., Any], outputs: int) -> Operator:
    """`gradient` takes that many outputs' gradients first. Where it gives None, this has zeros."""

    @functools.wraps(gradient)
    def compute(*args: Any, **kwargs: Any) -> list[te.Tensor]:
        given = [*args[outputs:], *kwargs.values()]
        inputs = [x for x in given if isinstance(x, te.Tensor)]
        result = gradient(*args, **kwargs)
        results = list(result) if isinstance(result, Sequence) else [result]
        # As in PyTorch's `backward`, an absent tensor or an option may have a None too.
        for places in (inputs, [x for x in given if x is None or isinstance(x, te.Tensor)], given):
            if len(places) == len(results):
                pairs = [pair for pair in zip(places, results) if isinstance(pair[0], te.Tensor)]
                return [_gradient_of(*pair) for pair in pairs]
        raise ValueError(
            f"it must give a tensor or None for each of the {len(inputs)} inputs, "
            f"but gave {len(results)}"
        )

    return own_operator(f"{name}.gradient", compute)


def _gradient_of(input: te.Tensor, given: te.Tensor | None) -> te.Tensor:
    if given is None:
        return te.compute(input.shape, lambda *_: tirx.const(0, dtype_of(input)), "zeros")
    return requiring(given, require_shape(given, shape_of(input), "an input's gradient"))


def _layout(declaration: OwnDeclaration, inputs: Sequence[Held], options: Options) -> Choice:
    """The largest input leads. As it lies is best, and then with its channels last."""
    if not inputs or SCHEDULED in options:
        return Choice([], options, None)
    placeholders = [te.placeholder(list(map(as_index, x.shape)), x.dtype) for x in inputs]
    call: inspect.BoundArguments = bound_call(declaration, placeholders, options)

    def weight(place: int) -> tuple[bool, bool, int]:
        held = inputs[place]
        return not held.is_constant, len(held.shape) > 2, estimate(held.shape)

    for leader in sorted(range(len(inputs)), key=weight, reverse=True):
        held = inputs[leader]
        varying = [axis for axis in held.order if not is_one(held.shape[axis])]
        axes = dict.fromkeys([*varying[-1:], *[1] * (1 in varying), *reversed(varying[1:])])
        if layout := declaration.layout_for(call, leader, list(axes)):
            return Choice(layout.inputs, {**options, LAYOUT: layout}, layout.results)
    return Choice([], options, None)
