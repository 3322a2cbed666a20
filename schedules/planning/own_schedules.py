"""A user's declaration under that user's own schedule, as loops that the rules leave alone."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import s_tir, te, tirx
from tvm.ir import Expr, Var
from tvm.target import Target

from schedules.kernel.code import nodes_in
from schedules.kernel.knobs import Knobs, Setting
from schedules.kernel.scheduled_loops import as_extern, plain_loops
from schedules.kernel.wide_totals import with_wide_totals
from schedules.planning.own_declaration import SCHEDULED, OwnDeclaration
from schedules.restating.redeclaring import (
    redeclared,
    reductions,
    results_of,
    with_parts,
    with_range,
)
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import shape_of


@dataclass(frozen=True)
class OwnKnobs:
    """All that a user's schedule sees of the knobs."""

    _knobs: Knobs

    def choose(self, name: str, default: Any, choices: Iterable[Any]) -> Any:
        """`default`, unless tuning has found or is trying another of the `choices`."""
        choices = list(choices)
        kinds = {type(value) for value in (default, *choices)}
        if not isinstance(name, str) or not (kinds <= {int, bool} or kinds == {str}):
            raise TypeError(
                "knobs.choose takes a name, then a default and choices that are all whole numbers "
                f"or all strings, not {name!r}, {default!r} and {choices!r}"
            )
        kind: Callable[[Any], Setting] = str if isinstance(default, str) else int
        return type(default)(self._knobs.choose(name, kind(default), map(kind, choices)))  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class ScheduledDeclaration:
    own: OwnDeclaration
    target: Target
    knobs: Knobs

    @property
    def __signature__(self) -> inspect.Signature:
        return self.own.__signature__

    def __call__(self, *args: Any, **kwargs: Any) -> list[te.Tensor]:
        inputs: list[te.Tensor] = []
        named: list[te.Tensor] = []

        def placeholder(value: Any) -> Any:
            """One tensor may be given twice, and a function's parameters must differ."""
            if not isinstance(value, te.Tensor):
                return value
            inputs.append(value)
            named.append(te.placeholder(value.shape, dtype_of(value), f"input{len(named)}"))
            return named[-1]

        kwargs = kwargs | {SCHEDULED: self.target.kind.name}
        own_args = list(map(placeholder, args))
        own_kwargs = {name: placeholder(value) for name, value in kwargs.items()}
        outputs = redeclared(self.own.checked(*own_args, **own_kwargs).outputs, _for_stock_tvm)
        outputs = [x for x in with_wide_totals(outputs) if isinstance(x, te.Tensor)]
        sizes = _sizes_in([*args, *kwargs.values()], [*named, *outputs])
        schedule = s_tir.Schedule(te.create_prim_func([*named, *outputs, *sizes]))
        self.own.schedules[self.target.kind.name](schedule, OwnKnobs(self.knobs.within("own")))
        function = schedule.mod["main"]
        buffers = [param for param in function.params if tirx.is_buffer_var(param)]
        body = plain_loops(function, self.target)
        shapes = list(map(shape_of, outputs))
        statuses = self.own.checked(*args, **kwargs).statuses
        return as_extern(self.own.name, body, buffers, {}, inputs, shapes, statuses)


def _for_stock_tvm(_: te.Tensor, op: te.ComputeOp) -> list[te.Tensor] | None:
    """It would drop a reduction's `where=`, and leave one with no terms unwritten."""
    body = op.body[0]
    if not isinstance(body, tirx.Reduce):
        return None
    axes, counts = [], body.condition
    for k in body.axis:
        start, extent = k.dom.min, k.dom.extent
        may_be_empty = not isinstance(extent, tirx.IntImm) or extent.value < 1
        axes.append(with_range(k, start, te.max(extent, 1)))
        counts = te.all(counts, k.var < start + extent) if may_be_empty else counts
    pairs = zip(body.source, body.combiner.identity_element, strict=True)
    terms = [tirx.if_then_else(counts, term, identity) for term, identity in pairs]
    always = tirx.const(True, "bool")
    return results_of(with_parts(op, body=reductions(body, axes, always, terms, body.init)))


def _sizes_in(options: Sequence[Any], tensors: Sequence[te.Tensor]) -> list[Var]:
    """The symbols that no tensor's shape shows."""
    shown = {size for tensor in tensors for size in tensor.shape if isinstance(size, Var)}
    leaves = (x for option in options for x in (option if isinstance(option, tuple) else [option]))
    exprs = (x for x in leaves if isinstance(x, Expr) and tvm.ir.is_prim_expr(x))
    return list(dict.fromkeys(var for x in exprs for var in nodes_in(x, Var) if var not in shown))
