"""A workload's plan, with the knobs of its tuning record or with those that are given."""

import dataclasses
import warnings
from collections.abc import Mapping

from schedules.kernel.estimate import typical_sizes
from schedules.kernel.knobs import Knobs, Setting
from schedules.planning.computation import Computation
from schedules.planning.options import BuildOptions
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
    with typical_sizes(workload.typical):
        declared, packing = declare_packed(workload, options, knobs)
        args = [*declared.operands, *declared.scalars, *declared.outputs]
        return dataclasses.replace(plan_tensors(args, options.target, knobs), packing=packing)
