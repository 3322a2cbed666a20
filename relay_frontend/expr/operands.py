"""An operator's arguments, checked as Relay's type inference checked them."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import tvm
from tvm import relax

from relay_frontend.expr.broadcasting import restated
from relay_frontend.expr.tree import TreeBuilder, inferred_type, post_order, set_type, unwrapped
from relay_frontend.importing.tensors import Tensor, dtype_of, is_tensor, rank_of, shape_of
from relay_frontend.runtime.arrays import DTYPES
from topi_ext.language.dtypes import is_float_type
from topi_ext.language.sizes import Shape, as_index, shape_text

Ints: TypeAlias = int | Sequence[int]

_DTYPE_ALIASES = {"float": "float32", "int": "int32"}


def typed(expr: Any, name: str) -> relax.Expr:
    """`expr`, now with the types that Python's operators and `relay.op`'s leave missing."""
    if not isinstance(expr, relax.Expr) or tvm.ir.is_prim_expr(expr):
        raise TypeError(f"{name} takes expressions, not a {type(expr).__name__}: use relay.const")
    for node in post_order(expr, skips=lambda node: not node.ty.is_missing()):
        if isinstance(node, relax.Var):
            raise ValueError(
                f"{name}: the shape of {node.name!r} is not known; give it to relay.var"
            )
        ours = restated(node)
        set_type(node, inferred_type(node) if ours is None else ours.ty)
    return expr


def checked_dtype(dtype: Any, name: str) -> str:
    text = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
    text = _DTYPE_ALIASES.get(text, text)
    if text not in DTYPES:
        raise ValueError(f"{name}: the dtype {text} is not one of {', '.join(DTYPES)}")
    return text


class Call(TreeBuilder):
    """One call of an operator, under construction. Its dtype is by default its first operand's."""

    def __init__(self, name: str, *operands: Any, dtype: Any = None) -> None:
        self.name = name
        for x in operands:
            if not is_tensor(typed(x, name)):
                raise TypeError(f"{name} takes a tensor, not {x.ty}: index the tuple, as in [0]")
        super().__init__(operands, checked_dtype(dtype, name) if dtype else dtype_of(operands[0]))

    def error(self, message: str) -> ValueError:
        return ValueError(f"{self.name}: {message}")

    def refusal(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{self.name}: {what} is not offered")

    def require_floats(self, x: Tensor) -> None:
        if not is_float_type(dtype_of(x)):
            raise TypeError(f"{self.name} takes floats, not {dtype_of(x)}; use relay.cast")

    def require_one_dtype(self, *operands: Tensor) -> None:
        if len(dtypes := dict.fromkeys(map(dtype_of, operands))) > 1:
            raise TypeError(
                f"{self.name}: the dtypes {' and '.join(dtypes)} differ; use relay.cast"
            )

    def choice(self, what: str, value: Any, offered: Sequence[Any]) -> None:
        if value not in offered:
            raise self.error(f"{what} is one of {', '.join(map(repr, offered))}, not {value!r}")

    def weight(self, x: Any, shape: Sequence[Any], dtype: str) -> Tensor:
        """A variable that has no shape takes this one, if none of its sizes is None."""
        is_open = isinstance(x, relax.Var) and x.ty.is_missing()
        if is_open and all(size is not None for size in shape):
            set_type(x, relax.TensorType(list(map(as_index, shape)), dtype))
        Call(self.name, x)
        return x

    def vector(self, what: str, x: Any, data: Tensor, axis: int) -> Tensor:
        """It has an element for each along an axis of `data`."""
        size = shape_of(data)[axis]
        self.require_one_dtype(data, self.weight(x, [size], dtype_of(data)))
        if rank_of(x) != 1 or not self.same(shape_of(x)[0], size):
            raise self.error(f"{what} must have the shape ({size},), not {shape_text(shape_of(x))}")
        return x

    def along(self, vector: Tensor, data: Tensor, axis: int) -> Tensor:
        """Shaped to broadcast along an axis of `data`."""
        return self.reshape(vector, (*shape_of(vector), *[1] * (rank_of(data) - axis - 1)))

    def known(self, what: str, value: Any) -> Any:
        """An option as Python's numbers. It may be a `relay.const`, but no computed value."""
        value = unwrapped(value)
        if isinstance(value, tvm.ir.GenericConst):
            return value.value.numpy().tolist()
        if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm):
            return value.value
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, relax.ShapeExpr):
            value = value.values
        if isinstance(value, relax.Expr) and not tvm.ir.is_prim_expr(value):
            raise self.refusal(f"a computed {what}, which is no number or relay.const,")
        if isinstance(value, Sequence) and not isinstance(value, str):
            return [self.known(what, item) for item in value]
        return value

    def sizes(self, what: str, value: Any) -> Shape:
        """Whole numbers, or the sizes of other tensors."""
        value = self.known(what, value)
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(n, numbers.Integral) or tvm.ir.is_prim_expr(n) for n in items):
            raise self.error(f"{what} must be whole numbers, not {value!r}")
        return tuple(items)

    def ints(self, what: str, value: Any, count: int | None = None) -> tuple[int, ...]:
        """One number may stand for `count` of them."""
        items: Any = self.sizes(what, value)
        items = items * count if count and len(items) == 1 else items
        if not all(isinstance(n, int) for n in items) or count not in (None, len(items)):
            raise self.error(f"{what} must be {count or 'fixed'} whole numbers, not {value!r}")
        return items

    def counts(self, what: str, value: Any, count: int | None = None) -> tuple[int, ...]:
        items = self.ints(what, value, count)
        if min(items, default=0) < 0:
            raise self.error(f"{what} cannot be negative, as in {value!r}")
        return items

    def axis(self, axis: Any, rank: int) -> int:
        (number,) = self.ints("axis", axis, 1)
        if not -rank <= number < rank:
            raise self.error(f"there is no axis {number} in a tensor of rank {rank}")
        return number % rank

    def axes(self, axes: Any, rank: int) -> list[int]:
        listed = [self.axis(axis, rank) for axis in self.ints("axis", axes)]
        if len(set(listed)) < len(listed):
            raise self.error(f"{axes} names an axis twice")
        return listed

    def fixed(self, what: str, sizes: Shape) -> list[int]:
        if not all(isinstance(size, int) for size in sizes):
            raise self.refusal(f"a dynamic {what}, as in {shape_text(sizes)},")
        return list(map(int, sizes))

    def padding(self, value: Any, axes: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Before and after each axis, from one number, one for each axis, or both sides'."""
        widths = self.ints("padding", value)
        if len(widths) not in (1, axes, 2 * axes) or min(widths) < 0:
            raise self.error(
                f"padding must be 1, {axes} or {2 * axes} numbers from 0 up, not {value}"
            )
        widths *= 2 * axes // len(widths)
        return widths[:axes], widths[axes:]

    def relaid(self, x: Tensor, layout: str, wanted: str) -> Tensor:
        """From one order of named axes to another. The layout pass sees through this."""
        if sorted(layout) != sorted(wanted):
            raise self.error(f"the layouts {layout!r} and {wanted!r} must have the same axes")
        if rank_of(x) != len(layout):
            raise self.error(f"a tensor of {shape_text(shape_of(x))} does not have layout {layout}")
        return self.permute(x, [layout.index(axis) for axis in wanted])


def spatial(axes: int) -> str:
    return "DHW"[-axes:]
