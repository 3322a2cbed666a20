"""A planned kernel as plain data, for a process that cannot import the user's declarations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tvm
from tvm import te

from schedules.planning.own_declaration import SCHEDULED
from schedules.planning.planner import plain_plan
from schedules.planning.plans import Packing, Plan
from schedules.planning.workload import Workload
from schedules.tuning.measuring.inputs import Input, RealInput, concrete_shape, evaluated, inputs_of
from schedules.tuning.task import Task
from topi_ext.language.expressions import dtype_of


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Candidate:
    function: str  # the PrimFunc, as JSON
    args: tuple[TensorType | int | float, ...]
    faults: tuple[str, ...]
    packings: tuple[Packing, ...]
    weight: int | None  # the argument that a model would have to fetch from memory

    @classmethod
    def of(cls, task: Task, plan: Plan) -> "Candidate":
        args = tuple(
            TensorType(concrete_shape(arg, task.sizes), dtype_of(arg))
            if isinstance(arg, te.Tensor)
            else evaluated(arg, task.sizes)
            for arg in plan.args
        )
        operands = task.workload.operands if isinstance(task.workload, Workload) else ()
        packed = {packing.operand for packing in plan.packings}
        # Any numbers will do in place of these, unless the kernel checks what it reads.
        weights = {
            position: math.prod(concrete_shape(arg, task.sizes))
            for position, (operand, arg) in enumerate(zip(operands, plan.args))
            if operand.is_constant and ("float" in operand.dtype or position in packed)
        }
        is_rotated = not plan.faults and task.target.kind.name == "llvm"
        weight = max(weights, key=weights.__getitem__, default=None) if is_rotated else None
        return cls(tvm.ir.save_json(plan.function), args, plan.faults, plan.packings, weight)


@dataclass(frozen=True)
class Contest:
    """Candidates to time together. The first is the default, whose values the others must give."""

    target: str
    threads: int
    inputs: Mapping[int, Input | RealInput]
    model_weight_bytes: int
    candidates: tuple[Candidate, ...]
    rounds: int
    has_reference: bool = False  # if so, it comes before them all, and gives the values untimed

    @classmethod
    def of(cls, task: Task, challengers: list[Plan], rounds: int) -> "Contest":
        plans = [task.default, *challengers]
        workload = task.workload
        if (
            has_reference := isinstance(workload, Workload)
            and SCHEDULED in workload.steps[0].options
        ):
            plans.insert(0, plain_plan(workload, task.target))  # type: ignore[arg-type]
        candidates = tuple(Candidate.of(task, plan) for plan in plans)
        return cls(
            target=str(task.target),
            threads=task.key.threads,
            inputs=inputs_of(task),
            model_weight_bytes=task.model_weight_bytes,
            candidates=candidates,
            rounds=rounds,
            has_reference=has_reference,
        )
