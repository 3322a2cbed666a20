"""Graph operators: a declaration, registered with Relax, and what the passes need to know of it."""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, te
from tvm.ir import Expr, Op, is_prim_expr, register_op_attr

from relay_frontend.op.kinds import Kind, kind_of
from relay_frontend.op.layouts import LayoutRule
from schedules.planning.arguments import apply, signature_of
from schedules.records.spelling import OWN_PREFIX
from topi_ext.language.expressions import dtype_of
from topi_ext.language.requirements import Requirement
from topi_ext.language.sizes import Shape, as_index, shape_of, simplified
from topi_ext.language.stage import requirements_of, stages_of

_PREFIX = "relax.topi_ext."


@dataclass(frozen=True)
class Result:
    """What a declaration gives for some types of input."""

    types: list[tuple[list[Any], str]]  # each output's shape and dtype
    requires: list[Requirement]
    kind: Kind


@dataclass(frozen=True, eq=False)
class Operator:
    """Call it with Relax tensors and options, as its declaration is called with `te` ones."""

    name: str
    compute: Callable[..., Any]
    kind: Kind | None  # None: as its declaration shows
    layout: LayoutRule | None  # None: it needs its inputs in PyTorch's layout

    def __call__(self, *args: Any, **kwargs: Any) -> relax.Call:
        tensors, options = self.bind(args, kwargs, _is_relax_tensor)
        return relax.Call(Op.get(_PREFIX + self.name), tensors, options or None)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], is_tensor: Callable[[Any], bool]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The tensors in order, and every other argument by name, defaults included."""
        try:
            bound = signature_of(self.compute).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        tensors: list[Any] = []
        options: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            parameter = bound.signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                if not all(map(is_tensor, value)):
                    raise TypeError(f"{self.name}: *{name} takes only tensors; name other options")
                tensors += value
            elif parameter.kind is parameter.VAR_KEYWORD:
                options |= value
            elif is_tensor(value):
                tensors.append(value)
            else:
                options[name] = value
        return tensors, {
            name: _plain(value, f"{self.name}: {name}") for name, value in options.items()
        }

    def infer(self, types: Sequence[tuple[Shape, str]], options: Mapping[str, Any]) -> Result:
        """Read the result off the declaration, so that each size formula is written once."""
        frozen = tuple((tuple(shape), dtype) for shape, dtype in types), tuple(options.items())
        if self.name.startswith(OWN_PREFIX) or not _is_static(frozen):
            return self._result(types, options)
        result = _static_result(self, *frozen, repr(frozen))
        return replace(result, types=[(list(shape), dtype) for shape, dtype in result.types])

    def declare(
        self, types: Sequence[tuple[Shape, str]], options: Mapping[str, Any]
    ) -> list[te.Tensor]:
        """Its results, over placeholders of these types."""
        inputs = [te.placeholder([as_index(s) for s in shape], dtype) for shape, dtype in types]
        return apply(self.compute, inputs, options)

    def _result(self, types: Sequence[tuple[Shape, str]], options: Mapping[str, Any]) -> Result:
        outputs = self.declare(types, options)
        results = [(shape_of(tensor), dtype_of(tensor)) for tensor in outputs]
        return Result(results, requirements_of(outputs), self.kind or kind_of(outputs))


def _is_static(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_static, value))
    return value is None or isinstance(value, int | float | str)


@functools.lru_cache(maxsize=4096)
def _static_result(operator: Operator, types: Any, options: Any, _text: str) -> Result:
    """Each pass asks again, and layers repeat. The text tells 1 from 1.0 and True."""
    return operator._result(types, dict(options))


_OPERATORS: dict[str, Operator] = {}


@functools.cache
def with_one_result(operator: Operator) -> Operator:
    """`operator` with one more option, `result`: the place of the only result that it gives."""

    @functools.wraps(operator.compute)
    def compute(*args: Any, result: int, **kwargs: Any) -> Any:
        return operator.compute(*args, **kwargs)[result]

    return replace(operator, compute=compute)


def register(
    compute: Callable[..., Any],
    kind: Kind | None,
    layout: LayoutRule | None = None,
    name: str | None = None,
) -> Operator:
    operator = Operator(name or compute.__name__, compute, kind, layout)
    relax_name = _PREFIX + operator.name
    if relax_name not in _OPERATORS:
        tvm.get_global_func("ir.RegisterOp")(relax_name, compute.__doc__ or "")
        register_op_attr(relax_name, "FPurity", True)
        register_op_attr(relax_name, "FInferType", _infer_type)
        register_op_attr(relax_name, "FLegalize", _legalize)
    _OPERATORS[relax_name] = operator
    return operator


def latest(operator: Operator) -> Operator:
    """A user may have registered its name again."""
    return _OPERATORS[_PREFIX + operator.name]


def relax_names() -> list[str]:
    return list(_OPERATORS)


def operator_of(call: relax.Call) -> Operator | None:
    return _OPERATORS.get(call.op.name) if isinstance(call.op, Op) else None


def options_of(call: relax.Call) -> dict[str, Any]:
    return {
        str(name): _plain(value, name) for name, value in (call.attrs.items() if call.attrs else ())
    }


def type_of(tensor: Expr) -> tuple[list[Any], str]:
    if not isinstance(tensor.ty, relax.TensorType) or not isinstance(
        tensor.ty.shape, relax.ShapeExpr
    ):
        raise TypeError(f"expected a tensor with a known shape, but got {tensor.ty}")
    return [simplified(size) for size in tensor.ty.shape.values], str(tensor.ty.dtype)


def _infer_type(call: relax.Call, _: relax.BlockBuilder) -> tvm.ir.Type:
    result = _OPERATORS[call.op.name].infer([type_of(arg) for arg in call.args], options_of(call))
    types = [relax.TensorType([as_index(s) for s in shape], dtype) for shape, dtype in result.types]
    return types[0] if len(types) == 1 else tvm.ir.TupleType(types)


def _legalize(builder: relax.BlockBuilder, call: relax.Call) -> Expr:
    """For TVM's own pipelines. Ours fuses declarations before it lowers them."""
    operator = _OPERATORS[call.op.name]

    def declare(tensors: Sequence[te.Tensor], options: Mapping[str, Any]) -> Any:
        results = apply(operator.compute, tensors, options)
        for tensor in filter(_has_condition, stages_of(results)):
            raise ValueError(
                f"{operator.name}: TVM's own pipeline would drop the where= of {tensor.op.name!r}; "
                "use relay.build, or choose each term with tirx.Select"
            )
        return results[0] if len(results) == 1 else results

    return builder.call_te(
        declare, list(call.args), options_of(call), primfunc_name_hint=operator.name
    )


def _has_condition(tensor: te.Tensor) -> bool:
    body = tensor.op.body[0] if isinstance(tensor.op, te.ComputeOp) else None
    return isinstance(body, tvm.tirx.Reduce) and not tvm_ffi.structural_equal(
        body.condition, tvm.tirx.const(True, "bool")
    )


def _is_relax_tensor(value: Any) -> bool:
    return isinstance(value, Expr) and not is_prim_expr(value)


def _plain(value: Any, what: str) -> Any:
    """An option as Python values and tuples of them, with only symbolic sizes left as they are."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm):
        return value.value
    if is_prim_expr(value):
        return simplified(value) if dtype_of(value).startswith("int") else value
    if isinstance(value, list | tuple | range | tvm_ffi.Array):
        return tuple(_plain(item, what) for item in value)
    if _is_relax_tensor(value):
        raise TypeError(f"{what} cannot be a list of tensors: declare it as *args, and unpack it")
    raise TypeError(
        f"{what} must be a number, a string or a list of them, not {type(value).__name__}"
    )
