"""Valid data to run a kernel on, as a recipe that is small enough to send."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te

from schedules.kernel.estimate import number_at
from schedules.planning.workload import Workload
from schedules.tuning.task import Task, is_input
from topi_ext.language.expressions import dtype_of
from topi_ext.language.faults import faults_of
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import key_of, note, stages_of

_BOX_COLUMNS = 5  # the image's index, and two corners
_INTEGER_BOUND = 100  # within every integer type


@dataclass(frozen=True)
class Input:
    """Numbers from `low` up to `high`, or boxes within an image of side `high`."""

    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    images: int = 0  # for boxes: how many images there are

    def make(self, random: np.random.Generator) -> np.ndarray:
        values: np.ndarray = np.asarray(random.random(self.shape, np.float32))
        if self.images:
            values[:, 0] = np.sort(random.integers(self.images, size=len(values)))
            # Boxes start in the top left quarter, with sides from 1/16 to 1/2 of the image's.
            values[:, 1:3] *= self.high / 2
            values[:, 3:] = values[:, 1:3] + (values[:, 3:] * 7 + 1) * self.high / 16
        elif "float" in self.dtype:
            values = values * (self.high - self.low) + self.low
        else:
            values = random.integers(int(self.low), int(self.high), self.shape)
        return np.asarray(values, self.dtype)


@dataclass(frozen=True, eq=False)
class RealInput:
    """What reached the kernel when its model ran on an example."""

    array: np.ndarray

    def make(self, _: np.random.Generator) -> np.ndarray:
        return self.array


def inputs_of(task: Task) -> dict[int, Input | RealInput]:
    """The recipe for each placeholder, by its position among the arguments, before packing."""
    if isinstance(task.workload, Workload):
        declared = task.workload.declare()
        args = [*declared.operands, *declared.outputs]
        weights = [i for i, operand in enumerate(task.workload.operands) if operand.is_constant]
    else:
        args = list(task.workload.args)
        weights = []
    tensors = [arg for arg in args if isinstance(arg, te.Tensor)]
    shapes = {i: concrete_shape(a, task.sizes) for i, a in enumerate(args) if is_input(a)}
    checked = set(map(key_of, stages_of(faults_of(tensors))))
    shortest_axis = min((n for shape in shapes.values() for n in shape if n > 1), default=2)

    def recipe(position: int, tensor: te.Tensor) -> Input:
        shape, dtype = shapes[position], dtype_of(tensor)
        if key_of(tensor) in checked:
            if "float" not in dtype or shape[1:] != (_BOX_COLUMNS,):
                return Input(shape, dtype, 0, 1)
            image = max(shapes.values(), key=len)
            side = image[len(image) // 2] / _box_scale(tensor, tensors)  # in either layout
            return Input(shape, dtype, 0, side, image[0])
        if dtype == "bool":
            return Input(shape, dtype, 0, 2)
        if "int" in dtype:  # fit to be an index or a divisor
            return Input(shape, dtype, 1, min(shortest_axis, _INTEGER_BOUND))
        # Weights keep the results near 1, as trained ones do.
        bound = max(math.prod(shape[1:]), 1) ** -0.5 if position in weights else 1
        return Input(shape, dtype, -bound, bound)

    made_up = {position: recipe(position, args[position]) for position in shapes}
    return made_up | {position: RealInput(array) for position, array in task.examples.items()}


def concrete_shape(tensor: te.Tensor, sizes: Mapping[str, float]) -> tuple[int, ...]:
    return tuple(int(evaluated(size, sizes)) for size in shape_of(tensor))


def evaluated(expr: Any, sizes: Mapping[str, float]) -> int | float:
    if (number := number_at(expr, sizes)) is None:
        raise ValueError(f"cannot work out {expr} for the sizes {dict(sizes)}")
    return number


def _box_scale(boxes: te.Tensor, outputs: list[te.Tensor]) -> float:
    """What the table of corners multiplies the boxes by, to put them on the feature map."""
    readers = (s for s in stages_of(outputs) if key_of(boxes) in map(key_of, s.op.input_tensors))
    return next((scale for s in readers if (scale := note(s, "box_scale", 0)) > 0), 1.0)
