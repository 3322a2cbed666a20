"""One kernel to tune."""

import functools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from tvm import te
from tvm.ir import Var
from tvm.target import Target

from schedules.kernel.knobs import Setting
from schedules.planning.computation import Computation
from schedules.planning.options import BuildOptions
from schedules.planning.planner import plan
from schedules.planning.plans import Plan
from schedules.planning.workload import Workload
from schedules.records.record import Key
from schedules.targets import TargetLike, parse_target
from schedules.tuning.config_space import ConfigSpace
from topi_ext.language.sizes import Shape, shape_of

# What a symbolic size is timed at, unless the user says.
_TYPICAL_BATCH = 1
_TYPICAL_SIDE = 224  # ImageNet's
_TYPICAL_COUNT = 100  # of boxes, rows or tokens

Timer = Callable[[], np.ndarray]  # runs a model, and gives the seconds of each kernel call


class WholeModel(Protocol):
    @property
    def calls(self) -> Sequence[Key]:
        """Its kernels, in running order."""

    def timer(self, knobs: Mapping[Key, Mapping[str, Setting]]) -> Timer:
        """Of a build in which the kernels that are not named have their defaults."""


@dataclass(frozen=True, repr=False)
class Task:
    workload: Workload | Computation
    options: BuildOptions
    sizes: Mapping[str, int | float] = field(default_factory=dict)  # each symbol, when timed
    calls: int = 1  # in one run of its model
    model_weight_bytes: int = 0  # all that passes through the caches between two runs
    start: Mapping[str, Setting] = field(default_factory=dict)  # the first knobs to try
    examples: Mapping[int, np.ndarray] = field(default_factory=dict, compare=False)  # by operand
    model: WholeModel | None = field(default=None, compare=False)  # if it can be timed in that

    @property
    def target(self) -> Target:
        return self.options.target

    def plan(self, knobs: Mapping[str, Setting]) -> Plan:
        return plan(self.workload, self.options, knobs)

    @functools.cached_property
    def default(self) -> Plan:
        return self.plan({})

    @functools.cached_property
    def key(self) -> Key:
        is_narrowed = not self.options.winograd and (
            plan(self.workload, replace(self.options, winograd=True), {}).space
            != self.default.space
        )
        return Key.of(self.workload.key, self.target, not is_narrowed)

    @functools.cached_property
    def config_space(self) -> ConfigSpace:
        return ConfigSpace(self.default, self.plan)

    @property
    def name(self) -> str:
        return self.workload.name

    def __repr__(self) -> str:
        return f"Task({label(self.workload.name, self.workload.key)}, calls={self.calls})"

    @property
    def space_size(self) -> int:
        """The sets of knobs that the default offers. Another algorithm may offer more."""
        return math.prod(map(len, self.default.space.values()))


def create(
    args: Sequence[te.Tensor | Var],
    target: TargetLike = "llvm",
    *,
    sizes: Mapping[str, int] | None = None,
) -> Task:
    """The task of a single `te` operator, from the `args` that `schedules.build` takes."""
    computation = Computation(args)
    shapes = []
    for arg in args:
        shape = [arg] if isinstance(arg, Var) else shape_of(arg)
        # Only an input's axes say what a size means: an output may have boxes for a batch.
        shapes += [shape] if is_input(arg) else [[size] for size in shape]
    return Task(computation, BuildOptions(parse_target(target)), sizes_for(shapes, sizes or {}))


def sizes_for(shapes: Iterable[Shape], given: Mapping[str, int]) -> dict[str, int]:
    """A value for each symbol in `shapes`: the given one, or else a typical one."""
    typical: dict[str, int] = {}
    for shape in sorted(shapes, key=len, reverse=True):
        for axis, size in enumerate(shape):
            if isinstance(size, Var):
                is_batch = axis == 0 and len(shape) >= 3
                is_image = len(shape) >= 4
                other = _TYPICAL_SIDE if is_image else _TYPICAL_COUNT
                typical.setdefault(size.name, _TYPICAL_BATCH if is_batch else other)
    for name, value in given.items():
        if name not in typical:
            raise ValueError(f"no symbolic size is named {name!r}: there are {sorted(typical)}")
        if type(value) is not int or value < 1:
            raise ValueError(f"the size {name!r} must be a whole number from 1 up, not {value!r}")
    return typical | dict(given)


def is_input(arg: te.Tensor | Var) -> bool:
    return isinstance(arg, te.Tensor) and isinstance(arg.op, te.PlaceholderOp)


def label(name: str, workload: str) -> str:
    """A kernel's operators and its first two shapes, for people to read."""
    shapes = ("x".join(map(str, shape)) for _, shape, _ in json.loads(workload)["operands"][:2])
    return " ".join([name, *shapes])
