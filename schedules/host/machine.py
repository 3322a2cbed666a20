"""Whether this machine can run code that was built for another. It needs no compiler."""

import platform
from dataclasses import dataclass

from schedules.host import cpu_features
from schedules.host.cuda_driver import require_gpu


@dataclass(frozen=True)
class Machine:
    """What code was built for. `features` has LLVM's names for all that it may use of `cpu`."""

    kind: str
    architecture: str
    cpu: str
    features: tuple[str, ...]
    gpu: str | None = None  # for the kind "cuda": its architecture, such as "sm_90"
    later_gpus: tuple[str, ...] = ()  # the others that it has code for
    toolkit: str | None = None  # the release of the nvcc that made that code, such as "13.0"
    uses_amx: bool = False  # a CPU that has it may hide it, and most code does without

    @property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name in self.features if name != cpu_features.AMX or self.uses_amx)


def is_supported(machine: Machine) -> bool:
    try:
        require_supported(machine)
    except ValueError:
        return False
    return True


def require_supported(machine: Machine, gpu: int | None = 0) -> None:
    """Raise a ValueError where running the code would end in an illegal instruction.

    `gpu` is the index of the GPU that must run it, or None if any may.
    """
    if machine.kind not in ("llvm", "cuda"):
        raise ValueError(
            f"the code was compiled for {machine.kind!r}, which this release cannot run"
        )
    if machine.architecture != platform.machine():
        raise ValueError(
            f"the code was compiled for {machine.architecture} ({machine.cpu}), "
            f"but this machine is {platform.machine()}; compile it again for this machine"
        )
    if missing := [name for name in machine.required if name in cpu_features.lacking()]:
        raise ValueError(
            f"the code was compiled for {machine.cpu}, and this CPU lacks "
            f"{', '.join(missing)}; compile it again for this CPU"
        )
    if machine.gpu:
        require_gpu(machine.gpu, *machine.later_gpus, toolkit=machine.toolkit, index=gpu)
