"""A plan: one kernel's function, and what its caller and the tuner need to know of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm import te, tirx
from tvm.ir import Var
from tvm.target import Target

from schedules.backends import backend_of
from schedules.kernel.knobs import Knobs, Setting
from schedules.kernel.wide_totals import with_wide_totals
from schedules.kernel.writer import Kernel
from topi_ext.language.faults import faults_of
from topi_ext.language.stage import key_of, note


@dataclass(frozen=True)
class Packing:
    """The kernel takes `pack_weight(operand, **options)` in place of one operand."""

    operand: int
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    """How a workload runs. `function` takes the operands, scalars, outputs and fault statuses."""

    function: tirx.PrimFunc = field(repr=False)
    args: Sequence[te.Tensor | Var] = field(repr=False)
    faults: tuple[str, ...]  # the message for each status
    rules: tuple[str, ...]
    knobs: Mapping[str, Setting]
    space: Mapping[str, tuple[Setting, ...]] = field(repr=False)
    unfit: Mapping[str, Setting]  # knobs that were asked for, and are not on offer
    overwritable: tuple[int, ...]  # the operands whose memory the result may take
    packings: tuple[Packing, ...] = ()
    is_tuned: bool = False  # whether a record matched

    @property
    def algorithm(self) -> str:
        return str(self.knobs.get("algorithm", "direct"))


def plan_tensors(args: Sequence[te.Tensor | Var], target: Target, knobs: Knobs) -> Plan:
    """The plan for a function of `args`, as they are."""
    args = with_wide_totals(args)
    outputs = [
        a for a in args if isinstance(a, te.Tensor) and not isinstance(a.op, te.PlaceholderOp)
    ]
    statuses = faults_of(outputs)
    kernel = Kernel([*outputs, *statuses], target, backend_of(target).RULES, knobs)
    function = kernel.function([*args, *statuses])
    keys = [key_of(arg) if isinstance(arg, te.Tensor) else None for arg in args]
    return Plan(
        function,
        args=[*args, *statuses],
        faults=tuple(str(note(status, "message")) for status in statuses),
        rules=tuple(kernel.applied),
        knobs=knobs.chosen,
        space=knobs.space,
        unfit=knobs.unfit(),
        overwritable=tuple(i for i, key in enumerate(keys) if key in kernel.overwritable),
    )
