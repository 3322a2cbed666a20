"""A workload's plan, with the knobs of its tuning record or with those that are given."""

import dataclasses
import warnings
from collections.abc import Mapping

from tvm.target import Target

from schedules import codegen
from schedules.kernel.estimate import typical_sizes
from schedules.kernel.knobs import Knobs, Setting
from schedules.planning.computation import Computation
from schedules.planning.options import BuildOptions
from schedules.planning.own_declaration import SCHEDULED
from schedules.planning.own_schedules import ScheduledDeclaration
from schedules.planning.plans import Plan, plan_tensors
from schedules.planning.weights import declare_packed
from schedules.planning.workload import Workload


def plan(
    workload: Workload | Computation,
    options: BuildOptions,
    knobs: Mapping[str, Setting] | None = None,
) -> Plan:
    """The plan with these `knobs`, or if None with a matching record's; the rest are defaults."""
    if knobs is not None:
        return _plan(workload, options, Knobs(knobs))
    record = options.history.find(workload, options.target, options.winograd)
    result = _plan(workload, options, Knobs(record.knobs if record else {}))
    if result.unfit:
        unfit = ", ".join(f"{name}={value}" for name, value in result.unfit.items())
        message = f"{workload.name}: the tuned {unfit} no longer fits, so the default is used"
        warnings.warn(f"{message}; tune again", stacklevel=2)
    return dataclasses.replace(result, is_tuned=record is not None)


def _plan(workload: Workload | Computation, options: BuildOptions, knobs: Knobs) -> Plan:
    if isinstance(workload, Computation):
        return plan_tensors(workload.args, options.target, knobs)
    if workload.steps[0].options.get(SCHEDULED) == options.target.kind.name:
        return _with_own_schedule(workload, options.target, knobs)
    with typical_sizes(workload.typical):
        declared, packings = declare_packed(workload, options, knobs)
        args = [*declared.operands, *declared.scalars, *declared.outputs]
        return dataclasses.replace(plan_tensors(args, options.target, knobs), packings=packings)


def plain_plan(workload: Workload, target: Target) -> Plan:
    """By our rules, with nothing packed, whatever schedule its operator has."""
    with typical_sizes(workload.typical):
        declared = workload.declare()
        args = [*declared.operands, *declared.scalars, *declared.outputs]
        return plan_tensors(args, target, Knobs())


def _with_own_schedule(workload: Workload, target: Target, knobs: Knobs) -> Plan:
    (step,) = workload.steps
    assert step.own
    scheduled = dataclasses.replace(step, compute=ScheduledDeclaration(step.own, target, knobs))
    try:
        result = plain_plan(dataclasses.replace(workload, steps=(scheduled,)), target)
        codegen.generate({"main": result.function}, target)  # so that a failure has its name
    except Exception as error:  # the user's code runs here, and may raise anything
        chosen = {name.removeprefix("own."): value for name, value in knobs.chosen.items()}
        lines = str(error).strip().splitlines()
        cause = next((x for x in lines if x.startswith("Error message")), lines[0] if lines else "")
        raise ValueError(
            f"the schedule of {step.own.name} for {target.kind.name} failed with the knobs "
            f"{chosen}: {type(error).__name__}: {cause}"
        ) from error
    own = dict(knobs=knobs.chosen, space=knobs.space, unfit=knobs.unfit())
    return dataclasses.replace(result, rules=("own schedule",), **own)  # type: ignore[arg-type]
