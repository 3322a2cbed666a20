"""Empty results of the shapes and dtypes that a declaration gives, in place of a fake kernel."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from tvm import te, tirx
from tvm.ir import Expr, Var

from relay_frontend.op.registry import Operator, latest
from relay_frontend.pytorch.dtypes import dtype_name, torch_dtype
from topi_ext.language.dtypes import HALF_FLOATS, arithmetic_type
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import as_index

Caller = Callable[[Callable[..., Any], Sequence[Any]], Any]

_OPERATIONS = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: torch.sym_min,
    tirx.Max: torch.sym_max,
}


def declared_results(own: Operator, args: Sequence[Any], call: Caller) -> list[Tensor]:
    try:
        return _results(own, args, call, is_symbolic=True)
    except (TypeError, ValueError):  # the formula needs a size as a number, which fixes it
        return _results(own, args, call, is_symbolic=False)


def _results(own: Operator, args: Sequence[Any], call: Caller, is_symbolic: bool) -> list[Tensor]:
    names: dict[str, Var] = {}
    sizes: dict[Var, torch.SymInt] = {}

    def declared(value: Any) -> Any:
        if isinstance(value, Tensor):
            dtype = arithmetic_type(dtype_name(value.dtype, f"an input of {own.name}"))
            return te.placeholder([as_index(declared(size)) for size in value.shape], dtype)
        if isinstance(value, list | tuple):
            return tuple(map(declared, value))
        if not isinstance(value, torch.SymInt):
            return value
        if not is_symbolic or value.node.maybe_as_int() is not None:
            return int(value)
        var = names.setdefault(str(value), Var(f"size{len(names)}", "int64"))
        sizes[var] = value
        return var

    first = next(arg for arg in args if isinstance(arg, Tensor))
    # A declaration gets 16-bit floats as float32, and its float results go back.
    first_type = dtype_name(first.dtype, own.name)
    half = {"float32": first_type} if first_type in HALF_FLOATS else {}
    results = []
    for result in call(latest(own).compute, list(map(declared, args))):
        dtype = torch_dtype(half.get(dtype_of(result), dtype_of(result)), f"a result of {own.name}")
        results.append(first.new_empty([_value(n, sizes) for n in result.shape], dtype=dtype))
    return results


def _value(size: Expr, sizes: Mapping[Var, torch.SymInt]) -> Any:
    if isinstance(size, tirx.IntImm):
        return int(size)
    if isinstance(size, Var):
        return sizes[size]
    if isinstance(size, tirx.Cast):
        return _value(size.value, sizes)
    if type(size) not in _OPERATIONS:
        raise ValueError(f"PyTorch has no formula for the size {size}")
    return _OPERATIONS[type(size)](_value(size.a, sizes), _value(size.b, sizes))  # type: ignore[operator]
