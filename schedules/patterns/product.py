"""A stage with the role of a product, seen as matrices. Every target's GEMM rule starts here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te
from tvm.ir import Expr

from schedules.kernel.inlining import Given, bind_axes
from schedules.kernel.writer import Kernel
from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.sizes import Shape, Size, as_index, shape_of, simplified, unravel, volume
from topi_ext.language.stage import Role, key_of, note, role_of
from topi_ext.nn.packing import pack_panels


@dataclass(frozen=True)
class Product:
    """For each batch index and group: (rows, depth) times (depth, columns)."""

    stage: te.Tensor

    @property
    def matrix(self) -> te.Tensor:
        return self._term.b.args[0]

    @property
    def dtype(self) -> str:
        return dtype_of(self.stage)

    @property
    def batch(self) -> list[Any]:
        return shape_of(self.stage)[: note(self.stage, "batch_axes")]

    @property
    def groups(self) -> int:
        return int(note(self.stage, "groups"))

    @property
    def row_shape(self) -> list[Any]:
        return shape_of(self.stage)[len(self.batch) : -1]

    @property
    def rows(self) -> Any:
        return volume(self.row_shape)

    @property
    def depth(self) -> list[Any]:
        return shape_of(self.matrix)[len(self.batch) : -1]

    @property
    def columns(self) -> Any:
        """In one group."""
        return simplified(shape_of(self.stage)[-1] // self.groups)

    @property
    def panels(self) -> te.Tensor | None:
        """The matrix as `pack_panels` gives it, if it comes so."""
        return self.matrix.op.input_tensors[0] if role_of(self.matrix) == Role.PACKED else None

    def packed(self, width: int) -> te.Tensor:
        """The matrix as panels: those that it comes in, or else ones that are made at each run."""
        if self.panels is not None:
            return self.panels
        return pack_panels(self.matrix, width, len(self.batch), self.groups)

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
        names = bind_axes(self.stage.op.axis, self.index(batch, group, row, 0))
        return kernel.evaluate(self._term.a, names | bind_axes(self.stage.op.reduce_axis, k), given)

    @property
    def has_many_zeros(self) -> bool:
        """Whether the rows are windows, with many taps in an image's one-pixel border of zeros."""
        return bool(note(self._term.a.args[0], "has_many_zeros"))

    def is_inside(self, kernel: Kernel, batch: Shape, row: Size, tap: Sequence[Expr]) -> Expr:
        """Whether that tap of such a window lies in the image."""
        padded = self.left_source()
        sizes = shape_of(padded)[1:-1]

        def test(at: Sequence[Expr]) -> Expr:
            return te.all(*(te.all(i > 0, i < n - 1) for i, n in zip(at[1:-1], sizes)))

        return self.left(kernel, batch, 0, row, [*tap, as_index(0)], {key_of(padded): test})

    def left_source(self) -> te.Tensor:
        """What the rows are gathered from: the first stage that does more than pick elements."""
        tensor = self._term.a.args[0]
        while (
            isinstance(tensor.op, te.ComputeOp)
            and role_of(tensor) not in (Role.RESHAPE, Role.TABLE)
            and is_read(tensor.op.body[0])
        ):
            tensor = tensor.op.body[0].args[0]
        return tensor

    @property
    def _term(self) -> Any:
        return self.stage.op.body[0].source[0]
