"""Declarations to a callable kernel, with no graph in between."""

import functools
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te
from tvm.ir import Var
from tvm.target import Target

from schedules import codegen
from schedules.codegen.overlaps import separated
from schedules.host import threads
from schedules.host.loading import load_library
from schedules.host.machine import require_supported
from schedules.host.statuses import without_statuses
from schedules.planning.computation import Computation
from schedules.planning.options import BuildOptions
from schedules.planning.planner import plan
from schedules.planning.plans import Plan
from schedules.records.history import Logs
from schedules.targets import TargetLike, machine_of


class BuiltKernel:
    """Takes one tensor for each that it was built from. Outputs are passed in, as in TVM."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.module = codegen.generate({"main": plan.function}, target)
        self._faults = plan.faults
        self._target = target
        self._checked: set[int] = set()  # the devices that are known to run it
        self._arity = len(plan.args) - len(plan.faults)
        self._outputs = [
            place
            for place, arg in enumerate(plan.args[: self._arity])
            if isinstance(arg, te.Tensor) and not isinstance(arg.op, te.PlaceholderOp)
        ]

    def __call__(self, *args: Any) -> None:
        if len(args) != self._arity:
            raise TypeError(f"the kernel takes {self._arity} arguments, but got {len(args)}")
        device = self._device_of(args)
        if device.index not in self._checked:
            require_supported(machine_of(self._target), device.index)
            self._checked.add(device.index)
        function = self._function
        apart = separated(args, self._outputs)
        statuses = [tvm.runtime.empty((2,), "int64", device) for _ in self._faults]
        if self._target.kind.name == "llvm":
            threads.run(lambda: function(*apart, *statuses))
        else:
            function(*apart, *statuses)
        if statuses:
            device.sync(tvm_ffi.get_raw_stream(device))
            without_statuses(statuses, self._faults, lambda status: status.numpy())

    def _device_of(self, args: Sequence[Any]) -> Any:
        kind = self._target.get_target_device_type()
        places = (arg.__dlpack_device__() for arg in args if hasattr(arg, "__dlpack_device__"))
        return tvm.device(kind, next((index for at, index in places if at == kind), 0))

    @functools.cached_property
    def _function(self) -> Any:
        if self._target.kind.name == "llvm":
            return self.module["main"]
        return load_library(codegen.link(self.module, {}, self._target))["main"]


def build(
    args: Sequence[te.Tensor | Var], target: TargetLike = "llvm", tuning_records: Logs | None = None
) -> BuiltKernel:
    """Schedule and compile the function of `args`: its placeholders and its outputs.

    `tuning_records` is a log's path or several; `None` means the shipped logs and `()` none.
    """
    computation = Computation(args)
    options = BuildOptions.of(target, tuning_records)
    options.require_one_target()
    chosen = plan(computation, options)
    options.history.report(int(chosen.is_tuned), 1, options.target)
    return BuiltKernel(chosen, options.target)
