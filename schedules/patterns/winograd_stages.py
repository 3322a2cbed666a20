"""The stages of a Winograd convolution, in float32 or in integers, found from the last of them."""

import contextlib
import functools
from dataclasses import dataclass

from tvm import te

from schedules.patterns.product import Product
from topi_ext.language.expressions import is_read
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import shape_of, simplified
from topi_ext.language.stage import Role, note, role_of
from topi_ext.narrow.integer_winograd import integer_winograd
from topi_ext.nn import winograd
from topi_ext.nn.tiling import Tiling
from topi_ext.nn.window import Window

_STAGES_OF_A_WEIGHT = 4  # a table and a transform, along each axis


class _LateProduct(Product):
    """Its matrix is transformed from the taps that come in panels."""

    @property
    def held_matrix(self) -> te.Tensor:
        return source_of(self.matrix, _STAGES_OF_A_WEIGHT)


@dataclass(frozen=True)
class WinogradStages:
    """Each transform is two stages: down the columns of a tile, and then across its rows.

    In integers, two stages before the product balance and round, and one after it scales.
    """

    result: te.Tensor

    @classmethod
    def of(cls, stage: te.Tensor) -> "WinogradStages | None":
        stages = cls(stage)
        is_true = is_declared_by(stage, Role.WINOGRAD, lambda _: stages._declared_again())
        return stages if is_true else None

    @functools.cached_property
    def is_integer(self) -> bool:
        return role_of(self._totals) != Role.PRODUCT

    @functools.cached_property
    def product(self) -> Product:
        stage = source_of(self._totals, self.is_integer)
        plain = Product(stage)
        with contextlib.suppress(IndexError):  # too few stages lead to its matrix
            if (
                Product.of(stage)
                and plain.panels is None
                and _LateProduct(stage).panels is not None
            ):
                return _LateProduct(stage)
        return plain

    @property
    def is_late(self) -> bool:
        """Whether the kernel itself transforms the weights."""
        return isinstance(self.product, _LateProduct)

    @property
    def spread(self) -> te.Tensor:
        """The transformed input."""
        return source_of(self.product.stage, 3 if self.is_integer else 1)

    @property
    def patches(self) -> te.Tensor:
        return source_of(self.spread, 2)

    @property
    def folded(self) -> te.Tensor:
        return source_of(self.patches)

    @property
    def image(self) -> te.Tensor:
        return source_of(self.folded)

    @property
    def pixels(self) -> te.Tensor:
        """The image, or what it is some adjacent channels of, as a part of a join is."""
        image = self.image
        read = image.op.body[0] if isinstance(image.op, te.ComputeOp) else None
        if read is None or role_of(image) or not is_read(read) or read.args[0].ndim != image.ndim:
            return image
        steps = (simplified(i - axis.var) for i, axis in zip(read.args[1:], image.op.axis))
        return read.args[0] if all(isinstance(step, int) for step in steps) else image

    @functools.cached_property
    def tiling(self) -> Tiling:
        slides = [list(map(int, slide)) for slide in note(self.result, "window")]
        kernel, dilation, padding, stride = zip(*slides)
        sizes = shape_of(self.image)[1:-1]
        window = Window.of(f"conv{len(slides)}d", sizes, kernel, dilation, padding, stride)
        return Tiling.with_side(window, self.product.batch[0])

    @property
    def balance(self) -> te.Tensor:
        return source_of(self.product.stage, 2).op.input_tensors[1]

    @property
    def column_steps(self) -> te.Tensor:
        return self._totals.op.input_tensors[2]

    @property
    def _totals(self) -> te.Tensor:
        return source_of(self.result, 3)

    def _declared_again(self) -> te.Tensor:
        if Product.of(self.product.stage) is None:
            raise ValueError("no product lies between the transforms")
        window = self.tiling.window
        matrix = self.product.held_matrix
        if self.is_late:
            matrix = winograd.transform_weight(matrix, self.tiling.tile)
        if self.is_integer:
            padding = [slide.before for slide in window.slides]
            return integer_winograd(self.image, matrix, self.balance, self.column_steps, padding)
        return winograd.convolve(self.image, matrix, window)


def source_of(stage: te.Tensor, steps: int = 1) -> te.Tensor:
    for _ in range(steps):
        stage = stage.op.input_tensors[0]
    return stage
