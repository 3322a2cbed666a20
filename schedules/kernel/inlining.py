"""The value of a declaration at an index, as one expression over memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, Expr, TensorLoad, Var

from schedules.kernel.code import Code, mutated, nodes_in, substituted
from schedules.kernel.wrapping import with_wrapped_dividends
from topi_ext.language.empty_reductions import bare
from topi_ext.language.expressions import dtype_of, is_read, mapped
from topi_ext.language.sizes import Shape, Size, as_index
from topi_ext.language.stage import Key, key_of

Reader = Callable[[Sequence[Expr]], Expr]
Given = Mapping[Key, Reader]  # stages whose values the caller supplies
_Known = dict[tuple[Key, tvm_ffi.StructuralKey], Expr]  # the name for a stage's value at an index

_BRANCH = tirx.if_then_else(Var("c", "bool"), 0, 1).op
_ARITHMETIC = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod),
    *(tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max),
)


def is_branch(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.same_as(_BRANCH)


def bind_axes(axes: Sequence[tirx.IterVar], at: Shape) -> dict[Var, Expr]:
    return {
        axis.var: as_index(i).astype(dtype_of(axis.var)) for axis, i in zip(axes, at, strict=True)
    }


def bound(name: Var, value: Expr, body: Expr) -> Expr:
    """`body` with `name` standing for `value`, which is simply put in if it is used once."""
    uses = sum(var.same_as(name) for var in nodes_in(body, Var))
    return tirx.Let(name, value, body) if uses > 1 else substituted(body, {name: value})


class Inliner:
    """Substitutes formulas for reads, naming each value once so that a diamond is not doubled.

    `reader` gives the way to read a stage that is not to be inlined, and None for the others.
    """

    def __init__(
        self, code: Code, reader: Callable[[te.Tensor], Reader | None], known: _Known
    ) -> None:
        self._code = code
        self._reader = reader
        self._known = known
        self._lets: list[tuple[Var, Expr]] = []

    def closed(self, expr: Expr, names: Mapping[Var, Expr]) -> Expr:
        """`expr` with `names` replaced and every read resolved."""
        result = self._evaluate(expr, names)
        for var, value in reversed(self._lets):
            result = bound(var, value, result)
        return result

    def _evaluate(self, expr: Expr, names: Mapping[Var, Expr]) -> Expr:
        # Many are this simple, and setting up a mutation takes far longer than the mutation.
        if isinstance(expr, Var):
            return names.get(expr, expr)
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return expr

        def on_call(call: Call, mutator: Any) -> Expr:
            if is_read(call):
                tensor, *at = call.args
                index = (with_wrapped_dividends(mutator.mutate(i)) for i in at)
                return self._read(bare(tensor), list(map(widened_index, index)))
            if is_branch(call):
                return self._branch(mutator.mutate(call.args[0]), call.args[1:], names)
            return mutator.default_mutate(call)

        def on_let(let: tirx.Let, mutator: Any) -> Expr:
            return self._evaluate(
                let.body, {**names, let.var: self._named(mutator.mutate(let.value))}
            )

        def on_var(var: Var, _: Any) -> Expr:
            return names.get(var, var)

        return mutated(expr, [(Call, on_call), (tirx.Let, on_let), (Var, on_var)])

    def _read(self, tensor: te.Tensor, at: Sequence[Expr]) -> Expr:
        if read := self._reader(tensor):
            return read(at)
        key = key_of(tensor), tvm_ffi.StructuralKey(tvm_ffi.Array(at))
        if key not in self._known:
            value = self._evaluate(
                tensor.op.body[tensor.value_index], bind_axes(tensor.op.axis, at)
            )
            self._known[key] = self._named(value)
        return self._known[key]

    def _branch(self, condition: Expr, arms: Sequence[Expr], names: Mapping[Var, Expr]) -> Expr:
        leaves = nodes_in(condition, (Var, TensorLoad, tirx.FloatImm, tirx.Cast))
        if all(isinstance(n.ty, type(condition.ty)) and "int" in dtype_of(n) for n in leaves):
            condition = self._code.analyzer.simplify(_widened_test(condition))
        if isinstance(condition, tirx.IntImm):
            return self._evaluate(arms[0 if condition.value else 1], names)
        # What an arm reads may be out of bounds unless it is taken, so it keeps its own names.
        yes, no = (
            Inliner(self._code, self._reader, dict(self._known)).closed(a, names) for a in arms
        )
        return tirx.if_then_else(condition, yes, no)

    def _named(self, value: Expr) -> Expr:
        if isinstance(value, Var | TensorLoad | tirx.IntImm | tirx.FloatImm):
            return value
        self._lets.append((Var("t", value.ty), value))
        return self._lets[-1][0]


def widened_index(index: Size) -> Expr:
    """An index in int64 throughout: a cast around a sum would hide that it is contiguous."""
    if isinstance(index, int) or dtype_of(index) == "int64":
        return as_index(index)
    if isinstance(index, tirx.Cast) and dtype_of(index.value) == "int64":
        return index.value
    if isinstance(index, _ARITHMETIC):
        return type(index)(widened_index(index.a), widened_index(index.b))
    return as_index(index)


def _widened_test(condition: Expr) -> Expr:
    def widen(test: Expr) -> Expr:
        is_narrow = dtype_of(test.a) == "int32" and not nodes_in(test, TensorLoad)
        return type(test)(widened_index(test.a), widened_index(test.b)) if is_narrow else test

    return mapped(condition, ((tirx.LT, tirx.LE, tirx.GT, tirx.GE), widen))
