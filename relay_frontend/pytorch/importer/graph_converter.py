"""Finding the converter for each node of a graph, and checking what it gives."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
import tvm
from torch.fx import Graph, GraphModule, Node, map_arg
from tvm import relax

from relay_frontend.importing.builder import Refused
from relay_frontend.importing.complex_values import Complex, from_pairs
from relay_frontend.importing.tensors import Operand, Tensor, dtype_of, is_tensor, shape_of
from relay_frontend.op import movement
from relay_frontend.pytorch.capture.mutation import pure_twin
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.importer.converters import CONVERTERS, Context
from relay_frontend.pytorch.importer.converters.complex_numbers import (
    COMPLEX_CONVERTERS,
    complex_type_in,
)
from relay_frontend.pytorch.importer.decompose import decompose
from relay_frontend.pytorch.importer.rounding import made_half_type
from relay_frontend.pytorch.importer.symbols import Symbols
from relay_frontend.pytorch.internals import (
    HigherOrderOperator,
    OpOverload,
    schema_of,
    tree_leaves,
)
from relay_frontend.pytorch.nodes import (
    ancestors,
    layer_of,
    named_arguments,
    operator_name,
    place_of,
)
from relay_frontend.pytorch.own.stand_in import CONVERSIONS, Call
from relay_frontend.runtime import arrays
from topi_ext.language.dtypes import arithmetic_type

CustomConverters = Mapping[str, Callable[[list[Any], list[Any]], Any]]


class GraphConverter:
    """Converts nodes in order, and goes on past those that it cannot, so as to list them all."""

    def __init__(self, context: Context, symbols: Symbols, custom: CustomConverters) -> None:
        self._context = context
        self._symbols = symbols
        self._custom = {name.replace("::", "."): convert for name, convert in custom.items()}
        self.missing: dict[str, list[str]] = defaultdict(list)

    def run(
        self, graph: Graph, values: dict[Node, Any], live: set[Node], within: Node | None = None
    ) -> dict[Node, Any]:
        """Extend `values` to all `live` nodes. `within` is the node that `graph` decomposes."""
        for node in graph.nodes:
            if node not in live or node in values:
                continue
            try:
                values[node] = self._convert(node, values, within or node)
            except Refused as refusal:
                if within:
                    raise
                culprit = node.args[0] if node.target is operator.getitem else node
                name = f"{operator_name(culprit.target)} {refusal}".strip()
                self.missing[name].append(layer_of(node))
                values[node] = _stand_in(traced_value(node))
            except ValueError as error:
                if within:
                    raise
                if not self.missing:  # otherwise a stand-in's unknown sizes may be the cause
                    raise ValueError(f"{place_of(node)}: {error}") from error
                values[node] = _stand_in(traced_value(node))
        return values

    def _convert(self, node: Node, values: dict[Node, Any], origin: Node) -> Any:
        if node.op == "placeholder":
            return traced_value(node)  # an argument that is not a tensor
        if node.op == "get_attr":
            return self._constant(node, origin)
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target is operator.getitem:
            if args[0][args[1]] is None:
                raise Refused(f"with its result {args[1]} in use")
            return args[0][args[1]]

        target = pure_twin(node) or node.target
        key = operator_name(target)
        if isinstance(target, OpOverload):
            key = str(target)
            named = map_arg(named_arguments(node), values.__getitem__)
            keywords = {p.name for p in schema_of(target).arguments if p.kwarg_only}
            args = tuple(value for name, value in named.items() if name not in keywords)
            kwargs = {name: named[name] for name in named if name in keywords}
        for value in tree_leaves(traced_value(node)):
            if isinstance(value, torch.Tensor) and not _is_compilable(value):
                raise Refused(f"with dtype {str(value.dtype).removeprefix('torch.')}")

        self._context.start(node, origin)
        complex_type = complex_type_in(node)
        if complex_type and key in COMPLEX_CONVERTERS:
            result = COMPLEX_CONVERTERS[key](self._context, *args, **kwargs)
        elif complex_type:
            if not (parts := decompose(node, _Kept(self._custom, but=key))):
                raise Refused(f"with dtype {complex_type}")
            return self._inline(parts, [values[source] for source in node.all_input_nodes], origin)
        elif custom := self._custom.get(key) or self._custom.get(operator_name(target)):
            inputs = [*args, *kwargs.values()]
            result = custom(inputs, [_dtype_or_none(value) for value in inputs])
        elif key in CONVERSIONS:
            result = CONVERSIONS[key].operator(*args, **kwargs)
        elif key == str(torch.ops.topi_ext.own.default):
            result = _own_call(Call.of(*args))
        elif key in CONVERTERS:
            result = CONVERTERS[key](self._context, *args, **kwargs)
        elif target is torch.ops.higher_order.cond:
            result = self._cond(node, origin, *args)
        elif isinstance(target, HigherOrderOperator):
            raise Refused()
        elif parts := decompose(node, _Kept(self._custom, but=key)):
            return self._inline(parts, [values[source] for source in node.all_input_nodes], origin)
        elif any(name.startswith(f"{operator_name(target)}.") for name in CONVERTERS):
            raise Refused(f"in its overload {key.rpartition('.')[2]!r}")
        else:
            raise Refused()
        result = self._checked(result, traced_value(node))
        if dtype := made_half_type(node):
            return self._context.widened(self._context.cast(result, dtype))
        return result

    def _inline(self, parts: GraphModule, arguments: list[Any], origin: Node) -> Any:
        values = dict(zip(parts.graph.find_nodes(op="placeholder"), arguments))
        output = parts.graph.output_node()
        self.run(parts.graph, values, ancestors(output.all_input_nodes), origin)
        return map_arg(output.args[0], values.__getitem__)

    def _cond(self, node: Node, origin: Node, test: Operand, *rest: Any) -> list[Tensor]:
        """Both branches run, and `test` picks the results."""
        context = self._context
        *branches, operands = rest
        test = context.cast(test, "bool") if is_tensor(test) else context.full((), test, "bool")
        test = context.reshape(test, ())
        results = []
        opposite = context.apply("logical_not", test, dtype="bool")
        for branch, is_taken in zip(branches, (test, opposite)):
            with context.only_if(is_taken):
                results.append(self._inline(branch, list(operands), origin))
        context.start(node, origin)
        chosen = []
        for a, b in zip(*results, strict=True):
            is_pair = is_tensor(a) and is_tensor(b) and len(shape_of(a)) == len(shape_of(b))
            if not is_pair or not all(map(context.same, shape_of(a), shape_of(b))):
                raise Refused("whose branches do not give tensors of one shape")
            chosen.append(context.apply("where", test, a, b, dtype=dtype_of(a)))
        return chosen

    def _constant(self, node: Node, origin: Node) -> relax.Expr:
        value = getattr(node.graph.owning_module, str(node.target))
        if isinstance(value, GraphModule):
            return value  # a branch or a body
        value = getattr(value, "constant", value)  # a fake tensor remembers a literal's value
        if value is None:
            raise Refused()
        self._context.start(node, origin)
        if value.is_complex():
            pairs = arrays.to_numpy(torch.view_as_real(value.resolve_conj()))
            return from_pairs(
                self._context, self._context.emit(relax.const(pairs, pairs.dtype.name))
            )
        dtype = arithmetic_type(dtype_name(value.dtype, "a constant"))
        if value.numel() != 1:
            return self._context.emit(relax.const(arrays.to_numpy(value).astype(dtype), dtype))
        return self._context.emit(
            movement.full(shape=tuple(value.shape), value=value.item(), dtype=dtype)
        )

    def _checked(self, result: Any, traced: Any) -> Any:
        """`result`, bound to variables, if its type is the one that PyTorch found."""
        if isinstance(traced, tuple | list):
            if isinstance(result, relax.Expr):
                whole = self._context.emit(result)
                parts = (relax.TupleGetItem(whole, index) for index in range(len(traced)))
                result = [whole] if is_tensor(whole) and len(traced) == 1 else list(parts)
            return [self._checked(part, value) for part, value in zip(result, traced, strict=True)]
        if isinstance(traced, torch.SymInt):
            self._symbols.bind(traced, result)
        if not isinstance(traced, torch.Tensor) or result is None:
            return result
        if isinstance(result, Complex):
            real, imaginary = (self._checked(x, traced) for x in (result.real, result.imaginary))
            return Complex(real, imaginary, result.pairs)
        if not isinstance(result, relax.Expr):
            raise ValueError(f"the converter must return a Relax expression, not {result!r}")
        result = self._context.widened(self._context.emit(result))
        ours = shape_of(result)
        theirs = [_static(size) for size in traced.shape]
        dtype = arithmetic_type(dtype_name(traced.dtype.to_real(), "the result"))
        if (
            dtype_of(result) != dtype
            or len(ours) != len(theirs)
            or any(isinstance(a, int) and b not in (a, None) for a, b in zip(ours, theirs))
        ):
            raise ValueError(
                f"the converter gave {result.ty.dtype}{ours}, "
                f"but PyTorch gives {dtype}{tuple(traced.shape)}"
            )
        for size, own in zip(traced.shape, ours):
            self._symbols.bind(size, own)
        if any(b is not None and not isinstance(a, int) for a, b in zip(ours, theirs)):
            # The guards fix a size that our formula leaves open, and later nodes rely on it.
            return self._context.reshape(
                result, [a if b is None else b for a, b in zip(ours, theirs)]
            )
        return result


class _Kept:
    """The operators that must reach a converter whole."""

    def __init__(self, custom: CustomConverters, but: str) -> None:
        self._names = {*CONVERTERS, *COMPLEX_CONVERTERS, *CONVERSIONS, *custom} - {but}

    def __contains__(self, overload: object) -> bool:
        return overload in self._names or str(overload).rpartition(".")[0] in self._names


def _own_call(call: Call) -> relax.Call:
    if own := call.operator():
        return call.conversion.call(own, call.args)
    raise Refused(f"as the gradient of {call.key}, whose register_op has no gradient=")


def traced_value(node: Node) -> Any:
    return node.meta.get("val")


def _static(size: int | torch.SymInt) -> int | None:
    return size.node.maybe_as_int() if isinstance(size, torch.SymInt) else size


def _is_compilable(tensor: torch.Tensor) -> bool:
    if tensor.dtype in (torch.complex64, torch.complex128):
        return True
    try:
        return bool(dtype_name(tensor.dtype, ""))
    except ValueError:
        return False


def _dtype_or_none(value: Any) -> str | None:
    return dtype_of(value) if is_tensor(value) else None


def _stand_in(traced: Any) -> Any:
    """A value of the right type, in place of one that cannot be computed."""
    if isinstance(traced, tuple | list):
        return [_stand_in(part) for part in traced]
    if not isinstance(traced, torch.Tensor):
        return tvm.ir.Var("unknown", "int64")
    shape = [_stand_in(size) if _static(size) is None else _static(size) for size in traced.shape]
    dtype = dtype_name(traced.dtype.to_real(), "") if _is_compilable(traced) else "float32"
    unknown = relax.Var("unknown", relax.TensorType(shape, arithmetic_type(dtype)))
    return Complex(unknown, unknown) if traced.is_complex() else unknown
