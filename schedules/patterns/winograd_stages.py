"""The stages of a Winograd convolution, found from the last of them."""

from dataclasses import dataclass

from tvm import te

from schedules.patterns.product import Product
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import Role, note
from topi_ext.nn import winograd
from topi_ext.nn.window import Window


@dataclass(frozen=True)
class WinogradStages:
    """Each transform is two stages: down the columns of a tile, and then across its rows."""

    result: te.Tensor

    @classmethod
    def of(cls, stage: te.Tensor) -> "WinogradStages | None":
        stages = cls(stage)
        is_true = is_declared_by(stage, Role.WINOGRAD, lambda _: stages._declared_again())
        return stages if is_true else None

    @property
    def product(self) -> Product:
        return Product(source_of(self.result, 3))

    @property
    def patches(self) -> te.Tensor:
        return source_of(self.product.stage, 3)

    @property
    def image(self) -> te.Tensor:
        return source_of(self.patches)

    def _declared_again(self) -> te.Tensor:
        if Product.of(self.product.stage) is None:
            raise ValueError("no product lies between the transforms")
        padding = [int(size) for size in note(self.result, "padding")]
        window = Window.of("conv2d", shape_of(self.image)[1:-1], 3, 1, padding, 1)
        return winograd.convolve(self.image, self.product.matrix, window)


def source_of(stage: te.Tensor, steps: int = 1) -> te.Tensor:
    for _ in range(steps):
        stage = stage.op.input_tensors[0]
    return stage
