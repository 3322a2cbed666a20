"""A Relax function and its kernels, as one shared library."""

import functools
import logging
from collections.abc import Iterator, Sequence

import tvm
from tvm import relax
from tvm.target import Target

from relay_frontend.emit.add_replay import replaying_functions
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_relax import Function
from schedules import codegen
from schedules.backends import backend_of
from schedules.cuda.intrinsics import HEADER
from schedules.targets import host_of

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


def library_of(
    function: Function,
    target: Target,
    extras: Sequence[codegen.ObjectFile],
    activity: str,
    dump: IrDump,
    replays: bool = False,
) -> bytes:
    """The function as a Relax executable, linked with its kernels and the `extras`."""
    name = str(function.function.attrs["global_symbol"])
    others = replaying_functions(function.function, function.kernels) if replays else {}
    mod = tvm.IRModule({name: function.function, **others})
    with tvm.transform.PassContext(opt_level=3):
        for phase, passes in RELAX_PHASES.items():
            mod = tvm.transform.Sequential(passes)(mod)
            dump(phase, mod)
        executable = relax.build(mod, host_of(target), relax_pipeline=None)

    def report(done: int) -> None:
        _log.debug(activity, extra={"progress": (activity, done, len(function.kernels))})

    return codegen.link(executable.mod, function.kernels, target, report, extras)


def sources_of(function: Function, target: Target) -> Iterator[tuple[str, str]]:
    """A file's name for each kernel, and its assembly or its CUDA source."""
    for symbol, kernel in function.kernels.items():
        module = codegen.generate({symbol: kernel}, target)
        if target.kind.name == "llvm":
            yield f"{symbol}.s", str(module.inspect_source("asm"))
        else:
            source = "".join(str(x.inspect_source("cuda")) for x in module.imports)
            yield f"{symbol}.cu", HEADER * ("topi_" in source) + source


def probes_for(target: Target) -> codegen.ObjectFile:
    """The kernels by which a profile measures the machine. Every model for `target` has them."""
    return _probes_for(str(target))


@functools.cache  # they take longer to compile than a small model does
def _probes_for(target_json: str) -> codegen.ObjectFile:
    target = Target(target_json)
    return codegen.ObjectFile.of(backend_of(target).probes(target), target)
