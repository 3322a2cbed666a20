"""A recurrent layer's loop, and the memory that a rule runs it in."""

from dataclasses import dataclass
from typing import Self

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.nest import Nest
from schedules.kernel.writer import Kernel
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import Shape, Size, ravel, shape_of, volume
from topi_ext.language.stage import Role, key_of
from topi_ext.nn.recurrent import Layer, Step, arguments_of, recurrence


@dataclass(frozen=True)
class Recurrence:
    kernel: Kernel
    layer: Layer
    inputs: dict[str, te.Tensor]
    buffers: dict[str, tuple[tirx.Buffer, Shape]]

    @classmethod
    def match(cls, nest: Nest) -> Self | None:
        """If it matches, its scratch is allocated."""

        def declare(*_: te.Tensor) -> te.Tensor:
            inputs, options = arguments_of(nest.stage)
            return recurrence(**inputs, **options)[nest.stage.value_index]

        if not is_declared_by(nest.stage, Role.RECURRENCE, declare):
            return None
        kernel = nest.kernel
        inputs, options = arguments_of(nest.stage)
        layer = Layer.of(inputs, options)
        buffers = {
            name: (kernel.memory[key_of(nest.stage.op.output(place))], shape)
            for place, (name, shape) in enumerate(layer.result_shapes.items())
        }
        for name, shape in layer.scratch_shapes.items():
            buffers[name] = kernel.workspace(volume(shape), layer.dtype), shape
        for name in dict.fromkeys(phase.weights for phase in layer.phases):
            buffers[name] = kernel.stored(inputs[name]), shape_of(inputs[name])
        return cls(kernel, layer, inputs, buffers)

    def step(self, direction: Expr, row: Expr, count: Size) -> Step:
        return Step(self.layer, self, direction, row, count)

    def load(self, name: str, *at: Size) -> Expr:
        if name not in self.buffers:
            return self.kernel.read(self.inputs[name], *at)
        buffer, shape = self.buffers[name]
        return self.kernel.code.load(buffer, ravel(at, shape))

    def store(self, name: str, at: Shape, value: Expr) -> None:
        buffer, shape = self.buffers[name]
        # That brings its names to the top, where `Code` can keep TVM from expanding them.
        self.kernel.code.store(buffer, ravel(at, shape), self.kernel.evaluate(value, {}))
