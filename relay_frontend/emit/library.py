"""A plan of calls and its kernels, as one shared library."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import tvm
from tvm import relax, tirx
from tvm.target import Target

from relay_frontend.emit.add_replay import replaying_functions
from relay_frontend.emit.call_plan import CallPlan
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.native.program import write_program
from relay_frontend.runtime.artifact import KernelInfo
from relay_frontend.runtime.signature import Signature
from schedules import codegen
from schedules.backends import backend_of
from schedules.cuda.intrinsics import HEADER
from schedules.host.machine import Machine
from schedules.targets import host_of, machine_of

_log = logging.getLogger("topi_ext")

# On the Relax functions that call the kernels.
RELAX_PHASES: dict[str, list[tvm.transform.Pass]] = {
    "memory": [relax.transform.StaticPlanBlockMemory()],
    "vm": [
        relax.transform.LowerAllocTensor(),
        relax.transform.KillAfterLastUse(),
        relax.transform.LowerRuntimeBuiltin(),
        relax.transform.ComputePrimValue(),
        relax.transform.VMShapeLower(),
        relax.transform.AttachGlobalSymbol(),
    ],
}


def cpu_library(
    plan: CallPlan,
    target: Target,
    signature: Signature,
    kernels: Sequence[KernelInfo],
    machine: Machine,
    dump: IrDump,
) -> bytes:
    """With the C runtime linked in."""
    program = write_program(plan, signature, kernels, machine)
    dump("program", program)
    report = _reporting("compiling", len(plan.kernels))
    entry = codegen.model_program(program)
    return codegen.link_with_runtime(plan.kernels, target, entry, report, [probes_for(target)])


def preparing_library(plan: CallPlan, target: Target) -> bytes:
    program = write_program(plan, Signature.flat([], []), (), machine_of(target))
    report = _reporting("packing weights", len(plan.kernels))
    return codegen.link_with_runtime(plan.kernels, target, codegen.model_program(program), report)


def gpu_library(
    main: relax.Function,
    kernels: Mapping[str, tirx.PrimFunc],
    target: Target,
    dump: IrDump,
    replays: bool = False,
) -> bytes:
    """`main` as a Relax executable, linked with its kernels."""
    others = replaying_functions(main, kernels) if replays else {}
    mod = tvm.IRModule({"main": main, **others})
    with tvm.transform.PassContext(opt_level=3):
        for phase, passes in RELAX_PHASES.items():
            mod = tvm.transform.Sequential(passes)(mod)
            dump(phase, mod)
        executable = relax.build(mod, host_of(target), relax_pipeline=None)
    report = _reporting("compiling", len(kernels))
    return codegen.link(executable.mod, kernels, target, report, [probes_for(target)])


def sources_of(plan: CallPlan, target: Target) -> Iterator[tuple[str, str]]:
    """A file's name for each kernel, and its assembly or its CUDA source."""
    for symbol, kernel in plan.kernels.items():
        module = codegen.generate({symbol: kernel}, target)
        if target.kind.name == "llvm":
            yield f"{symbol}.s", str(module.inspect_source("asm"))
        else:
            source = "".join(str(x.inspect_source("cuda")) for x in module.imports)
            yield f"{symbol}.cu", HEADER * ("topi_" in source) + source


def _reporting(activity: str, total: int) -> Callable[[int], None]:
    return lambda done: _log.debug(activity, extra={"progress": (activity, done, total)})


def probes_for(target: Target) -> codegen.ObjectFile:
    """The kernels by which a profile measures the machine. Every model for `target` has them."""
    return _probes_for(str(target))


@functools.cache  # they take longer to compile than a small model does
def _probes_for(target_json: str) -> codegen.ObjectFile:
    target = Target(target_json)
    return codegen.ObjectFile.of(
        backend_of(target).probes(target), target, target.kind.name == "llvm"
    )
