"""A Relax function and its kernels, as one shared library."""

import logging
from collections.abc import Mapping

import tvm
from tvm import relax, tirx
from tvm.target import Target

from relay_frontend.emit import add_replay
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_relax import Function
from schedules import codegen
from schedules.targets import host_of

_log = logging.getLogger("topi_ext")

# On the Relax functions that call the kernels.
RELAX_PHASES: dict[str, list[tvm.transform.Pass]] = {
    "memory": [
        relax.transform.StaticPlanBlockMemory(),
        add_replay.add_replay,
    ],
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
    extras: Mapping[str, tirx.PrimFunc],
    activity: str,
    dump: IrDump,
    replays: bool = False,
) -> bytes:
    """The function as a Relax executable, linked with its kernels and the `extras`."""
    name = str(function.function.attrs["global_symbol"])
    mod = tvm.IRModule({name: function.function}, attrs={add_replay.WANTED: replays})
    with tvm.transform.PassContext(opt_level=3):
        for phase, passes in RELAX_PHASES.items():
            mod = tvm.transform.Sequential(passes)(mod)
            dump(phase, mod)
        executable = relax.build(mod, host_of(target), relax_pipeline=None)
    executable.mod.import_module(codegen.generate(extras, target))

    def report(done: int) -> None:
        _log.debug(activity, extra={"progress": (activity, done, len(function.kernels))})

    return codegen.link(executable.mod, function.kernels, target, report)
