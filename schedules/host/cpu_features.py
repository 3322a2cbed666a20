"""Which instructions a CPU lacks, by LLVM's names. The C runtime asks it."""

import ctypes
import functools
import platform
import re
from collections.abc import Iterable

from schedules.host.native.building import ARCHITECTURES, SOURCES
from schedules.host.native.machine import machine_library

# Linux lends AMX's registers to a process that asks, by these numbers from its x86 headers.
ARCH_PRCTL, REQUEST_STATE, AMX_DATA = 158, 0x1023, 18
AMX = "amx-tile"  # only narrow products use it, so other code runs without it

_ROWS = (SOURCES / "cpu_features.def").read_text()
_NAMES = {kind: re.findall(rf'^{kind.upper()}\("(.+)"', _ROWS, re.M) for kind in ARCHITECTURES}
CHECKED = {kind: frozenset(names) - {AMX} for kind, names in _NAMES.items()}


def mask_of(architecture: str, features: Iterable[str]) -> int:
    """As the runtime has them: a bit each. Those that it does not check are left out."""
    given = set(features)
    return sum(1 << bit for bit, name in enumerate(_NAMES[architecture]) if name in given)


def named_by(architecture: str, mask: int) -> frozenset[str]:
    return frozenset(name for bit, name in enumerate(_NAMES[architecture]) if mask >> bit & 1)


@functools.cache
def lacking() -> frozenset[str]:
    """What this machine's CPU lacks."""
    return named_by(platform.machine(), machine_library().topi_cpu_lacking())


def offers_amx() -> bool:
    return platform.machine() == "x86_64" and AMX not in lacking()


def grants_amx() -> bool:
    """Asks for it, which a sandbox may refuse."""
    request = map(ctypes.c_long, (ARCH_PRCTL, REQUEST_STATE, AMX_DATA))
    return offers_amx() and ctypes.CDLL(None).syscall(*request) == 0
