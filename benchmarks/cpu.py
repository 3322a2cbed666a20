"""This machine's CPU, as Linux describes it."""

import platform
import re
from pathlib import Path


def name() -> str:
    return _field("model name") or platform.machine()


def flags() -> list[str]:
    return (_field("flags") or _field("Features")).split()


def is_amd() -> bool:
    return _field("vendor_id") == "AuthenticAMD"


def has_amx() -> bool:
    return "amx_tile" in flags()


def has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(flags())


def has_int8() -> bool:
    """Whether it sums products of bytes into 32 bits: VNNI, or Arm's `sdot`."""
    return not {"avx512_vnni", "avx_vnni", "asimddp"}.isdisjoint(flags())


def _field(key: str) -> str:
    found = re.search(rf"^{key}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""
