"""Whether this machine can run code that was built for another."""

import platform
import re
from pathlib import Path

from .artifact import Machine
from .cuda_driver import require_gpu


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


# LLVM's name -> Linux's, for the instructions that LLVM picks by itself. It emits the others
# (cryptography, system state, ...) only on request, and virtual machines often hide them.
_CPUINFO_NAMES = {
    "x86_64": {
        **_same("ssse3 sse4a avx avx2 fma fma4 xop f16c bmi2 tbm popcnt movbe gfni"),
        **_same("avx512f avx512vl avx512bw avx512dq avx512cd avx512vbmi avx512ifma"),
        "sse3": "pni",
        "sse4.1": "sse4_1",
        "sse4.2": "sse4_2",
        "bmi": "bmi1",
        "lzcnt": "abm",
        "avxvnni": "avx_vnni",
        "avx512vbmi2": "avx512_vbmi2",
        "avx512vnni": "avx512_vnni",
        "avx512bitalg": "avx512_bitalg",
        "avx512vpopcntdq": "avx512_vpopcntdq",
        "avx512bf16": "avx512_bf16",
        "avx512fp16": "avx512_fp16",
    },
    "aarch64": {
        **_same("sve sve2 i8mm bf16 sha3 cssc mops"),
        "neon": "asimd",
        "fullfp16": "asimdhp",
        "fp16fml": "asimdfhm",
        "dotprod": "asimddp",
        "rdm": "asimdrdm",
        "complxnum": "fcma",
        "fptoint": "frint",
    },
}


def require_supported(machine: Machine) -> None:
    """Raise a ValueError where running the code would end in an illegal instruction."""
    if machine.kind not in ("llvm", "cuda"):
        raise ValueError(
            f"the model was compiled for {machine.kind!r}, which this release cannot run"
        )
    if machine.gpu:
        require_gpu(machine.gpu)
    if machine.architecture != platform.machine():
        raise ValueError(
            f"the model was compiled for {machine.architecture} ({machine.cpu}), "
            f"but this machine is {platform.machine()}; compile it again for this machine"
        )
    names, present = _CPUINFO_NAMES.get(machine.architecture, {}), _host_features()
    if missing := [f for f in machine.features if f in names and names[f] not in present]:
        raise ValueError(
            f"the model was compiled for {machine.cpu}, and this CPU lacks "
            f"{', '.join(missing)}; compile it again for this CPU"
        )


def _host_features() -> set[str]:
    lines = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return set(" ".join(lines[:1]).split())
