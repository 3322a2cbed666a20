"""Which instructions this CPU lacks, by LLVM's names.

Only those that LLVM picks by itself count. It emits the others (cryptography, system state, ...)
on request alone, and virtual machines often hide them. The C library is asked where it can say,
since under an emulator /proc/cpuinfo describes the host.
"""

import ctypes
import functools
import platform
import re
from pathlib import Path

_LEAF_1, _LEAF_7, _LEAF_80000001, _LEAF_7_1 = 0, 1, 2, 6  # glibc's indices of CPUID's leaves
_EAX, _EBX, _ECX, _EDX = range(4)
_X86_BITS = {
    (_LEAF_1, _ECX): {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20}
    | dict(fma=12, movbe=22, popcnt=23, avx=28, f16c=29),
    (_LEAF_7, _EBX): dict(bmi=3, avx2=5, bmi2=8, avx512f=16, avx512dq=17, avx512ifma=21)
    | dict(avx512cd=28, avx512bw=30, avx512vl=31),
    (_LEAF_7, _ECX): dict(avx512vbmi=1, avx512vbmi2=6, gfni=8, avx512vnni=11, avx512bitalg=12)
    | dict(avx512vpopcntdq=14),
    (_LEAF_7, _EDX): dict(avx512fp16=23),
    (_LEAF_80000001, _ECX): dict(lzcnt=5, sse4a=6, xop=11, fma4=16, tbm=21),
    (_LEAF_7_1, _EAX): dict(avxvnni=4, avx512bf16=5, avxifma=23),
    (_LEAF_7_1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.2": 19}
    | dict.fromkeys(("ccmp", "cf", "egpr", "ndd", "nf", "ppx", "push2pop2", "zu"), 21),  # APX
}
_NEED_THE_KERNEL = ("avx", "avx512f")  # which must save their registers; the others imply these
_CPUINFO_NAMES = {"pni": "sse3", "bmi1": "bmi", "abm": "lzcnt"}  # the rest differ in punctuation

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_AARCH64_BITS = {
    _AT_HWCAP: dict(neon=1, lse=8, fullfp16=10, rdm=12, complxnum=14, rcpc=15, sha3=17)
    | dict(dotprod=20, sve=22, fp16fml=23),
    _AT_HWCAP2: dict(sve2=1, fptoint=8, i8mm=13, bf16=14, cssc=34, sve2p1=36, mops=43),
}

CHECKED = frozenset(name for bits in (_X86_BITS | _AARCH64_BITS).values() for name in bits)


class _Leaf(ctypes.Structure):
    _fields_ = (("present", ctypes.c_uint * 4), ("active", ctypes.c_uint * 4))


@functools.cache
def lacking() -> frozenset[str]:
    libc = ctypes.CDLL(None)
    if platform.machine() == "aarch64":
        return _lacking_on_aarch64(libc)
    if hasattr(libc, "__x86_get_cpuid_feature_leaf"):  # from glibc 2.33
        return _lacking_by_cpuid(libc)
    return _lacking_by_cpuinfo()


def _lacking_on_aarch64(libc: ctypes.CDLL) -> frozenset[str]:
    word = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", libc))
    return frozenset(
        name
        for key, bits in _AARCH64_BITS.items()
        for name, bit in bits.items()
        if not word(key) >> bit & 1
    )


def _lacking_by_cpuid(libc: ctypes.CDLL) -> frozenset[str]:
    kind = ctypes.CFUNCTYPE(ctypes.POINTER(_Leaf), ctypes.c_uint)
    leaf_at = kind(("__x86_get_cpuid_feature_leaf", libc))

    def registers(index: int, name: str) -> list[int]:
        leaf = leaf_at(index).contents  # no bit that is newer than glibc is ever active
        return list(leaf.active if name in _NEED_THE_KERNEL else leaf.present)

    return frozenset(
        name
        for (index, register), bits in _X86_BITS.items()
        for name, bit in bits.items()
        if not registers(index, name)[register] >> bit & 1
    )


def _lacking_by_cpuinfo() -> frozenset[str]:
    lines = re.findall(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    flags = {_CPUINFO_NAMES.get(flag, flag).replace("_", "") for flag in "".join(lines[:1]).split()}
    names = (name for bits in _X86_BITS.values() for name in bits)
    return frozenset(name for name in names if name.replace(".", "") not in flags)
