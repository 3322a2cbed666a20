"""What a saved model says about itself: its signature, and the cost of each kernel."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm
from tvm import te, tirx
from tvm.ir import Expr, Var

from relay_frontend.graph.ir import Graph, KernelCall, Value
from relay_frontend.runtime.artifact import KernelInfo
from relay_frontend.runtime.signature import Condition, Signature, TensorInfo
from schedules.kernel.access import uses
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import shape_of, volume
from topi_ext.language.stage import SEQUENTIAL, role_of, stages_of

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
_ROUNDINGS = {"tirx.floor": "floor({})", "tirx.ceil": "ceil({})"}


def signature_of(mod: tvm.IRModule, graph: Graph) -> Signature:
    """The importer's signature, or a flat one, with what the operators require of the sizes."""
    notes = mod["main"].attrs
    inputs = [_info(value.name, value) for value in graph.inputs]
    if notes and "signature" in notes:
        signature = Signature.from_json(str(notes["signature"]))
        if unbound := inputs[len(signature.inputs) :]:  # weights that `params` left out
            flat = Signature.flat([*signature.inputs, *unbound], signature.outputs)
            signature = dataclasses.replace(
                signature, inputs=flat.inputs, input_structure=flat.input_structure
            )
    else:
        outputs = [_info(f"output_{i}", value) for i, value in enumerate(graph.outputs)]
        signature = Signature.flat(inputs, outputs)
    found, early, late = graph.found_sizes, dict[str, str](), dict[str, str]()
    for condition, message in graph.requires:
        if text := formula(condition):  # else the kernel's own check raises
            (late if uses(condition, found) else early).setdefault(text, str(message))
    return dataclasses.replace(
        signature,
        conditions=(*signature.conditions, *itertools.starmap(Condition, early.items())),
        found_sizes=tuple(name.name for name in found),
        late_conditions=(*signature.late_conditions, *itertools.starmap(Condition, late.items())),
    )


def kernel_info(symbol: str, call: KernelCall) -> KernelInfo:
    assert call.plan is not None
    tensors = [arg for arg in call.plan.args if isinstance(arg, te.Tensor)]
    traffic = sum(volume(shape_of(t)) * np.dtype(dtype_of(t)).itemsize for t in tensors)
    flops = sum(
        2 * volume([*shape_of(stage), *(k.dom.extent for k in stage.op.reduce_axis)])
        for stage in stages_of(tensors)
        if isinstance(stage.op, te.ComputeOp)
        and role_of(stage) not in SEQUENTIAL
        and stage.op.reduce_axis
        and all(isinstance(k.dom.extent, tirx.IntImm) for k in stage.op.reduce_axis)
    )
    name = call.workload.name
    if call.plan.algorithm.startswith("winograd"):
        name += f" [{call.plan.algorithm}]"
    costs = (formula(cost, call.sizes) or "0" for cost in (flops, traffic))
    return KernelInfo(symbol, call.layer, name, *costs)


def formula(expr: Any, sizes: Mapping[str, Any] | None = None) -> str | None:
    """An integer or boolean expression as the runtime reads it, with `sizes` put in by name."""
    if isinstance(expr, int | tirx.IntImm):
        return str(int(expr))
    if isinstance(expr, Var):
        return expr.name if sizes is None else formula(sizes[expr.name])
    if isinstance(expr, tirx.Not):
        inner = formula(expr.a, sizes)
        return inner and f"(not {inner})"
    if isinstance(expr, tirx.Cast) or (isinstance(expr, Expr) and str(expr.ty) == "float64"):
        return _scaled(expr, sizes)
    if type(expr) not in _FORMATS:
        return None
    parts = formula(expr.a, sizes), formula(expr.b, sizes)
    return None if None in parts else _FORMATS[type(expr)].format(*parts)


def _scaled(expr: Any, sizes: Mapping[str, Any] | None) -> str | None:
    """A part of a size that a resize works out in float64, which Python's floats match."""
    if isinstance(expr, tirx.FloatImm):
        return repr(expr.value) if math.isfinite(expr.value) else None
    if isinstance(expr, tirx.Cast):
        form, operands = _CASTS.get((str(expr.value.ty), str(expr.ty))), [expr.value]
    elif isinstance(expr, tvm.ir.Call):
        form, operands = _ROUNDINGS.get(expr.op.name), list(expr.args)
    else:
        form = "({} / {})" if isinstance(expr, tirx.Div) else _FORMATS.get(type(expr))
        operands = [expr.a, expr.b] if form else []
    parts = [formula(operand, sizes) for operand in operands]
    return None if form is None or None in parts else form.format(*parts)


def _info(name: str, value: Value) -> TensorInfo:
    shape = (size if isinstance(size, int) else formula(size) or "?" for size in value.shape)
    return TensorInfo(name, tuple(shape), value.dtype)
