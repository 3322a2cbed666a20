"""Formulas of sizes as the text that `runtime/expression.py` evaluates."""

import math
from collections.abc import Mapping

import tvm
from tvm import tirx
from tvm.ir import Expr, Var

from topi_ext.language.sizes import Size

_FORMATS = {
    tirx.Add: "({} + {})",
    tirx.Sub: "({} - {})",
    tirx.Mul: "({} * {})",
    tirx.FloorDiv: "({} // {})",
    tirx.FloorMod: "({} % {})",
    tirx.Min: "min({}, {})",
    tirx.Max: "max({}, {})",
    tirx.EQ: "({} == {})",
    tirx.NE: "({} != {})",
    tirx.LT: "({} < {})",
    tirx.LE: "({} <= {})",
    tirx.GT: "({} > {})",
    tirx.GE: "({} >= {})",
    tirx.And: "({} and {})",
    tirx.Or: "({} or {})",
}
_CASTS = {("int64", "float64"): "{}", ("float64", "int64"): "trunc({})"}
_ROUNDINGS = {"tirx.floor": "floor({})", "prim.ceil": "ceil({})"}


def size_text(expr: Size, sizes: Mapping[str, Size] | None = None) -> str | None:
    """Of an integer or a boolean, with `sizes` put in by name. None if the runtime lacks a part."""
    if isinstance(expr, int | tirx.IntImm):
        return str(int(expr))
    if isinstance(expr, Var):
        return expr.name if sizes is None else size_text(sizes[expr.name])
    if isinstance(expr, tirx.Not):
        inner = size_text(expr.a, sizes)
        return inner and f"(not {inner})"
    if isinstance(expr, tirx.Cast) or (isinstance(expr, Expr) and str(expr.ty) == "float64"):
        return _scaled(expr, sizes)
    if type(expr) not in _FORMATS:
        return None
    parts = size_text(expr.a, sizes), size_text(expr.b, sizes)
    return None if None in parts else _FORMATS[type(expr)].format(*parts)


def _scaled(expr: Expr, sizes: Mapping[str, Size] | None) -> str | None:
    """A part of a size that a resize works out in float64, which Python's floats match."""
    if isinstance(expr, tirx.FloatImm):
        return repr(expr.value) if math.isfinite(expr.value) else None
    if isinstance(expr, tirx.Cast):
        form = _CASTS.get((str(expr.value.ty), str(expr.ty)))
        operands = [expr.value]
    elif isinstance(expr, tvm.ir.Call):
        form = _ROUNDINGS.get(expr.op.name)
        operands = list(expr.args)
    else:
        form = "({} / {})" if isinstance(expr, tirx.Div) else _FORMATS.get(type(expr))
        operands = [expr.a, expr.b] if form else []
    parts = [size_text(operand, sizes) for operand in operands]
    return None if form is None or None in parts else form.format(*parts)
