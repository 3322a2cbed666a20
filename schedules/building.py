"""Declarations to a callable kernel, with no graph in between."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import te
from tvm.ir import Var
from tvm.target import Target

from schedules import codegen, threads
from schedules.planning import Plan, plan
from schedules.targets import TargetLike, is_this_machine, parse_target
from schedules.tuning.computation import Computation
from schedules.tuning.history import History, Logs


class BuiltKernel:
    """Takes one tensor for each that it was built from. Outputs are passed in, as in TVM."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.module = codegen.generate({"main": plan.function}, target)
        self._faults, self._target = plan.faults, target
        self._arity = len(plan.args) - len(plan.faults)
        self._function = self.module["main"] if is_this_machine(target) else None

    def __call__(self, *args: Any) -> None:
        if self._function is None:
            raise ValueError(f"this machine cannot run code for {self._target.attrs['mcpu']}")
        if len(args) != self._arity:
            raise TypeError(f"the kernel takes {self._arity} arguments, but got {len(args)}")
        function = self._function
        statuses = [tvm.runtime.empty((2,), "int64") for _ in self._faults]
        threads.run(lambda: function(*args, *statuses))
        for message, status in zip(self._faults, statuses, strict=True):
            position, value = np.from_dlpack(status)
            if position >= 0:
                raise ValueError(message.format(position=position, value=value))


def build(
    args: Sequence[te.Tensor | Var], target: TargetLike = "llvm", tuning_records: Logs | None = None
) -> BuiltKernel:
    """Schedule and compile the function of `args`: its placeholders and its outputs.

    `tuning_records` is a log's path or several; `None` means the shipped logs and `()` none.
    """
    computation, target = Computation(args), parse_target(target)
    history = History.of(tuning_records)
    chosen = plan(computation, target, history=history)
    history.report(int(chosen.is_tuned), 1, target)
    return BuiltKernel(chosen, target)
