"""A stage that is a Fourier transform: what it reads, and where its results go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.nest import Nest
from schedules.patterns.fourier.plan import Flag, either
from topi_ext.language.expressions import dtype_of
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import Shape, Size, shape_of
from topi_ext.language.stage import Role, note, role_of
from topi_ext.scalars.arithmetic import like, mul, negative
from topi_ext.tensor.fourier import fourier, fourier_to_real, scale
from topi_ext.tensor.movement import replaced


@dataclass(frozen=True)
class Transform:
    """An inverse transform is read and written as the forward transform of the conjugates."""

    nest: Nest
    inputs: Sequence[te.Tensor]  # the real part, and the imaginary one if there is one
    axis: int
    length: Size
    gives_real: bool
    is_inverse: bool
    is_one_sided: bool

    @classmethod
    def match(cls, nest: Nest) -> Self | None:
        stage = nest.stage
        axis = note(stage, "axis")
        if role_of(stage) != Role.FOURIER or not isinstance(axis, int) or not nest.is_reduction:
            return None
        gives_real, is_inverse, is_one_sided, is_complex = (
            bool(note(stage, name))
            for name in ("gives_real", "is_inverse", "is_one_sided", "is_complex")
        )
        scaling = str(note(stage, "scaling"))
        options: dict[str, Any] = dict(axis=axis, is_inverse=is_inverse, scaling=scaling)

        def parts(tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
            """One tensor may be both."""
            return [tensors[0], tensors[-1]] if gives_real or is_complex else [tensors[0]]

        def declare(*tensors: te.Tensor) -> te.Tensor:
            if gives_real:
                return fourier_to_real(*parts(tensors), length=nest.shape[axis], **options)
            return fourier(*parts(tensors), is_one_sided=is_one_sided, **options)

        if not is_declared_by(stage, Role.FOURIER, declare):
            return None
        inputs = parts(list(stage.op.input_tensors))
        length = shape_of(stage if gives_real else inputs[0])[axis]
        return cls(nest, inputs, axis, length, gives_real, is_inverse, is_one_sided)

    @property
    def dtype(self) -> str:
        return dtype_of(self.inputs[0])

    @property
    def lines(self) -> Shape:
        """The shape of the data, with 1 along the axis."""
        return replaced(shape_of(self.inputs[0]), self.axis, 1)

    @property
    def takes_real(self) -> bool:
        return len(self.inputs) == 1

    @property
    def terms(self) -> Size:
        return shape_of(self.inputs[0])[self.axis]

    @property
    def results(self) -> Size:
        return self.nest.shape[self.axis + (not self.gives_real)]

    @property
    def is_halved(self) -> Flag:
        """A real line of even length is taken for a complex one of half that length."""
        if not self.takes_real and not self.gives_real:
            return False
        rest = self.nest.kernel.code.simplify(self.length % 2)
        return not rest.value if isinstance(rest, tirx.IntImm) else rest.equal(0)

    @property
    def points(self) -> Size:
        return either(self.is_halved, self.length // 2, self.length)

    @property
    def real_step(self) -> Size:
        """How far apart the numbers of a real line lie, among the floats of a complex one."""
        return either(self.is_halved, 1, 2)

    def read(self, at: Shape, part: int) -> Expr:
        """As it lies in memory: see `taken`."""
        return self.nest.kernel.read(self.inputs[part], *at)

    def taken(self, value: Expr, part: int) -> Expr:
        return negative(value) if part and self.is_inverse else value

    def scale(self) -> Expr:
        return scale(self.length, str(note(self.nest.stage, "scaling")), self.dtype)

    def given(self, value: Expr, part: int, factor: Expr) -> Expr:
        """The result, for `factor` as `scale` gives it. Its zeros have PyTorch's signs."""
        if part and self.is_inverse:
            value = negative(value) if self.takes_real else tirx.Sub(like(0, value), value)
        return mul(value, factor)

    def result_index(self, at: Shape, part: Size) -> Shape:
        return at if self.gives_real else [part, *at]

    def write(self, at: Shape, part: Size, value: Expr) -> None:
        self.nest.store(self.result_index(at, part), value)
