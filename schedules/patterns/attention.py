"""Two products with a softmax between, whose scores need never be stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import te
from tvm.ir import Call, Expr

from schedules.kernel.code import nodes_in
from schedules.patterns.product import Product
from topi_ext.language.expressions import is_read
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import same, shape_of
from topi_ext.language.stage import Role, key_of, note, role_of
from topi_ext.narrow.attention import rounded_softmax


@dataclass(frozen=True)
class Attention:
    scoring: Product  # the queries times the keys
    scores: te.Tensor  # each any function of its own total
    mixing: Product  # the softmax's weights times the values
    kind: str  # to which those weights are rounded
    zeroes_nan_rows: bool
    zeroes_hidden_rows: bool

    @classmethod
    def of(cls, stage: te.Tensor) -> "Attention | None":
        mixing = Product.of(stage)
        if not mixing or role_of(weights := mixing.left_operand) != Role.SOFTMAX:
            return None
        kind, nan_rows = str(note(weights, "kind")), note(weights, "nan_rows")
        scores = next((x for x in weights.op.input_tensors if x.ndim == weights.ndim), weights)
        if not is_declared_by(
            weights, Role.SOFTMAX, lambda *_: rounded_softmax(scores, kind, nan_rows)
        ):
            return None
        products = [product for x in scores.op.input_tensors if (product := Product.of(x))]
        if len(products) != 1 or not _is_read_in_place(products[0].stage, scores):
            return None
        (scoring,) = products
        is_plain = all(p.groups == len(p.depth) == len(p.row_shape) == 1 for p in (scoring, mixing))
        expected = [*stage.op.axis[:-1], *stage.op.reduce_axis]
        if not (is_plain and _is_read_at(weights, stage, expected)):
            return None
        return cls(scoring, scores, mixing, kind, nan_rows == "zero", nan_rows != "nan")


def _is_read_in_place(source: te.Tensor, stage: te.Tensor) -> bool:
    return isinstance(stage.op, te.ComputeOp) and _is_read_at(source, stage, stage.op.axis)


def _is_read_at(source: te.Tensor, stage: te.Tensor, axes: Sequence[Expr]) -> bool:
    """Whether each read takes the whole of `source`, by these loops. One of length 1 may be a 0."""

    def follows(index: Expr, size: Expr, axis: Expr) -> bool:
        return same(size, axis.dom.extent) and (index.same_as(axis.var) or same(size, 1))

    calls = nodes_in(stage.op.body[0], Call)
    reads = [call for call in calls if is_read(call) and key_of(call.args[0]) == key_of(source)]
    sizes = shape_of(source)
    return len(sizes) == len(axes) and all(
        all(map(follows, x.args[1:], sizes, axes)) for x in reads
    )
