"""A sum of products, seen as matrices. Every target's GEMM rule starts here."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Expr, Var

from schedules.kernel.access import uses
from schedules.kernel.inlining import Given, bind_axes
from schedules.kernel.writer import Kernel
from topi_ext.language.expressions import dtype_of, is_read, mapped
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import (
    Shape,
    Size,
    as_index,
    same,
    shape_of,
    simplified,
    unravel,
    volume,
)
from topi_ext.language.stage import Role, key_of, note, role_of, stages_of
from topi_ext.tensor.movement import pad
from topi_ext.tensor.panels import pack_panels, unpack_panels


class ProductTypes(NamedTuple):
    """Both operands are converted to the total's type before they are multiplied."""

    left: str
    right: str
    total: str


class PanelFormat(NamedTuple):
    """The options of `pack_panels` that an instruction and its tile decide."""

    width: int
    terms: int = 1


@dataclass(frozen=True)
class Product:
    """For each batch index and group: (rows, depth) times (depth, columns)."""

    stage: te.Tensor

    @classmethod
    def of(cls, stage: te.Tensor) -> "Product | None":
        """The stage as a product, if it has both that role and that formula."""
        if role_of(stage) != Role.PRODUCT or not is_plain_sum(stage):
            return None
        product = cls(stage)
        return product if product._has_its_formula() else None

    @classmethod
    def all_under(cls, outputs: Sequence[te.Tensor]) -> list["Product"]:
        return [product for stage in stages_of(outputs) if (product := cls.of(stage))]

    @property
    def matrix(self) -> te.Tensor:
        return self._right.args[0]

    @property
    def held_matrix(self) -> te.Tensor:
        """What comes in panels, if anything does."""
        return self.matrix

    @property
    def types(self) -> ProductTypes:
        return ProductTypes(dtype_of(self._left), dtype_of(self._right), dtype_of(self.stage))

    @property
    def batch(self) -> list[Size]:
        return shape_of(self.stage)[: note(self.stage, "batch_axes", 0)]

    @property
    def groups(self) -> int:
        return int(note(self.stage, "groups", 1))

    @property
    def has_small_pairs(self) -> bool:
        """A promise about the matrix's values, which `narrow_product` describes."""
        return bool(note(self.stage, "has_small_pairs"))

    @property
    def is_tf32(self) -> bool:
        """A promise that both operands were rounded to TF32."""
        return bool(note(self.stage, "is_tf32"))

    @property
    def left_operand(self) -> te.Tensor:
        return self._left.args[0]

    @property
    def row_shape(self) -> list[Size]:
        return shape_of(self.stage)[len(self.batch) : -1]

    @property
    def rows(self) -> Size:
        return volume(self.row_shape)

    @property
    def depth(self) -> list[Size]:
        return shape_of(self.matrix)[len(self.batch) : -1]

    @property
    def columns(self) -> Size:
        """In one group."""
        return simplified(shape_of(self.stage)[-1] // self.groups)

    @functools.cached_property
    def panels(self) -> te.Tensor | None:
        """The matrix as `pack_panels` gives it, if it comes so."""
        matrix = self.held_matrix
        batch_axes = len(self.batch)

        def unpack(panels: te.Tensor) -> te.Tensor:
            return unpack_panels(panels, shape_of(matrix), batch_axes, note(matrix, "terms", 1))

        if not is_declared_by(matrix, Role.PACKED, unpack):
            return None
        (panels,) = matrix.op.input_tensors
        return panels if same(panels.shape[batch_axes], self.groups) else None

    @property
    def panel_format(self) -> PanelFormat | None:
        if self.panels is None:
            return None
        terms = int(note(self.held_matrix, "terms", 1))
        return PanelFormat(shape_of(self.panels)[-1] // terms, terms)

    def packed(self, wanted: PanelFormat) -> te.Tensor:
        """The matrix as panels: those that it comes in, or else ones that are made at each run."""
        if self.panel_format == wanted:
            return self.panels
        return pack_panels(self.matrix, wanted.width, len(self.batch), self.groups, wanted.terms)

    def index(self, batch: Shape, group: Size, row: Size, column: Size) -> Shape:
        """The index into the stage."""
        return [*batch, *unravel(row, self.row_shape), group * self.columns + column]

    def left(
        self,
        kernel: Kernel,
        batch: Shape,
        group: Size,
        row: Size,
        k: Sequence[Expr],
        given: Given | None = None,
    ) -> Expr:
        """An element of the left operand, in its own type."""
        names = bind_axes(self.stage.op.axis, self.index(batch, group, row, 0))
        return kernel.evaluate(self._left, names | bind_axes(self.stage.op.reduce_axis, k), given)

    @functools.cached_property
    def has_many_zeros(self) -> bool:
        """Whether the rows are windows, with many taps in an image's one-pixel border of zeros."""
        windows, *index = self._left.args
        if not note(windows, "has_many_zeros") or not is_read(windows.op.body[0]):
            return False
        source, *pixel, _ = windows.op.body[0].args
        # The depth's last axis is skipped whole, so it must run along the channels alone.
        innermost = [self.stage.op.reduce_axis[-1].var, windows.op.axis[-1].var]
        if any(uses(i, innermost) for i in [*index[:-1], *pixel]):
            return False
        border = [0, *[1] * (source.ndim - 2), 0]
        return is_declared_by(source, Role.PADDING, lambda image: pad(image, border, border))

    def is_inside(self, kernel: Kernel, batch: Shape, row: Size, tap: Sequence[Expr]) -> Expr:
        """Whether that tap of such a window lies in the image."""
        padded = self.left_source()
        sizes = shape_of(padded)[1:-1]

        def test(at: Sequence[Expr]) -> Expr:
            return te.all(*(te.all(i > 0, i < n - 1) for i, n in zip(at[1:-1], sizes)))

        return self.left(kernel, batch, 0, row, [*tap, as_index(0)], {key_of(padded): test})

    @property
    def reads_depth_in_order(self) -> bool:
        """Whether the terms along the depth's last axis lie side by side in `left_source`."""
        read, innermost = self._left, self.stage.op.reduce_axis[-1].var
        while read.args[-1].same_as(innermost):
            if key_of(tensor := read.args[0]) == key_of(self.left_source()):
                return True
            read, innermost = tensor.op.body[0], tensor.op.axis[-1].var
        return False

    def left_source(self) -> te.Tensor:
        """What the rows are gathered from: the first stage that does more than pick elements."""
        tensor = self._left.args[0]
        while (
            isinstance(tensor.op, te.ComputeOp)
            and role_of(tensor) not in (Role.RESHAPE, Role.TABLE)
            and is_read(tensor.op.body[0])
        ):
            tensor = tensor.op.body[0].args[0]
        return tensor

    @functools.cached_property
    def _left(self) -> Expr:
        return _uncast(self.stage.op.body[0].source[0].a)

    @functools.cached_property
    def _right(self) -> Expr:
        return _uncast(self.stage.op.body[0].source[0].b)

    def _has_its_formula(self) -> bool:
        op = self.stage.op
        if not isinstance(op.body[0].source[0], tirx.Mul) or self.stage.ndim <= len(self.batch):
            return False
        if not is_read(self._left) or not is_read(self._right) or self.groups < 1:
            return False
        axes = [*op.axis[: len(self.batch)], *op.reduce_axis, op.axis[-1]]
        index = self._right.args[1:]
        reads_whole_matrix = len(index) == len(axes) and all(
            i.same_as(axis.var) and same(size, axis.dom.extent)
            for i, size, axis in zip(index, self.matrix.shape, axes)
        )
        return reads_whole_matrix and self._left_knows_only_its_group()

    def _left_knows_only_its_group(self) -> bool:
        column = self.stage.op.axis[-1].var
        if self.groups == 1:
            return not any(uses(i, [column]) for i in self._left.args[1:])
        if not same(self.columns * self.groups, self.stage.shape[-1]):
            return False

        def hidden(quotient: tirx.FloorDiv) -> Expr:
            is_group = quotient.a.same_as(column) and same(quotient.b, self.columns)
            return Var("group", "int64") if is_group else quotient

        index = (mapped(i, (tirx.FloorDiv, hidden)) for i in self._left.args[1:])
        return same(self.columns, 1) or not any(uses(i, [column]) for i in index)


def is_plain_sum(stage: te.Tensor) -> bool:
    """Whether it adds up all its terms from zero, along axes that start at 0."""
    body = stage.op.body[0] if isinstance(stage.op, te.ComputeOp) else None
    if not isinstance(body, tirx.Reduce) or len(body.source) > 1 or body.init:
        return False
    plain = te.sum(Var("term", body.source[0].ty), axis=list(body.axis))
    return all(same(k.dom.min, 0) for k in body.axis) and tvm_ffi.structural_equal(
        [body.combiner, body.condition], [plain.combiner, plain.condition]
    )


def _uncast(factor: Expr) -> Expr:
    return factor.value if isinstance(factor, tirx.Cast) else factor
