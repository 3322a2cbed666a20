"""Which instructions a CPU lacks, by LLVM's names.

Only those that LLVM picks by itself count. It emits the others (cryptography, system state, ...)
on request alone, and virtual machines often hide them. The CPU itself is asked: /proc/cpuinfo
omits the newest, and under an emulator it describes the host.
"""

import ctypes
import functools
import mmap
import platform
import tempfile
from collections.abc import Callable, Sequence

import numpy as np

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0000  # the first leaf of the second range; each range's first gives its last
_APX = ("ccmp", "cf", "egpr", "ndd", "nf", "ppx", "push2pop2", "zu")
_X86_BITS = {  # by CPUID's leaf, subleaf and register
    (1, 0, _ECX): {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20}
    | dict(fma=12, movbe=22, popcnt=23, avx=28, f16c=29),
    (7, 0, _EBX): dict(bmi=3, avx2=5, bmi2=8, avx512f=16, avx512dq=17, avx512ifma=21)
    | dict(avx512cd=28, avx512bw=30, avx512vl=31),
    (7, 0, _ECX): dict(avx512vbmi=1, avx512vbmi2=6, gfni=8, avx512vnni=11, avx512bitalg=12)
    | dict(avx512vpopcntdq=14),
    (7, 0, _EDX): dict(avx512fp16=23),
    (_EXTENDED + 1, 0, _ECX): dict(lzcnt=5, sse4a=6, xop=11, fma4=16, tbm=21),
    (7, 1, _EAX): dict(avxvnni=4, avx512bf16=5, avxifma=23),
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.2": 19}
    | dict.fromkeys(_APX, 21),
}
_HAS_XGETBV = 27  # OSXSAVE, in leaf 1's ECX
_AVX10_LEAF = 0x24  # the low byte of its EBX is the version
# The bits of XCR0 by which the OS says that it saves some registers, and the names that need them.
_SAVED_STATES = {
    0b110: ("avx", "fma", "f16c", "xop"),
    0b1110_0000: ("avx512", "avx10"),
    1 << 19: _APX,
}
# void cpuid(uint32 leaf, uint32 subleaf, uint32 *registers), for the System V ABI.
_CPUID = (
    "f30f1efa"  # endbr64
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "89f8 89f1"  # mov eax, edi; mov ecx, esi
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # mov [r8], eax; and ebx, ecx and edx after it
    "5b c3"  # pop rbx; ret
)
_XGETBV = "f30f1efa 31c9 0f01d0 c3"  # endbr64; xor ecx, ecx; xgetbv; ret

# Linux lends AMX's registers to a process that asks, by these numbers from its x86 headers.
ARCH_PRCTL, _OFFERED_STATES, REQUEST_STATE, AMX_DATA = 158, 0x1021, 0x1023, 18

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_AARCH64_BITS = {
    _AT_HWCAP: dict(neon=1, lse=8, fullfp16=10, rdm=12, complxnum=14, rcpc=15, sha3=17)
    | dict(dotprod=20, sve=22, fp16fml=23),
    _AT_HWCAP2: dict(sve2=1, fptoint=8, i8mm=13, bf16=14, cssc=34, sve2p1=36, mops=43),
}

CHECKED = {
    "x86_64": frozenset(name for bits in _X86_BITS.values() for name in bits),
    "aarch64": frozenset(name for bits in _AARCH64_BITS.values() for name in bits),
}


@functools.cache
def lacking() -> frozenset[str]:
    """What this machine's CPU lacks."""
    if platform.machine() == "aarch64":
        kind = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)
        return lacking_on_aarch64(kind(("getauxval", ctypes.CDLL(None))))
    with tempfile.TemporaryFile(buffering=0) as file:  # a policy may forbid code in plain memory
        xgetbv_offset = file.write(bytes.fromhex(_CPUID))
        file.write(bytes.fromhex(_XGETBV))
        code = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
    start = np.frombuffer(code, np.uint8).ctypes.data
    word = ctypes.c_uint32

    def cpuid(leaf: int, subleaf: int) -> list[int]:
        registers = (word * 4)()
        ctypes.CFUNCTYPE(None, word, word, ctypes.POINTER(word))(start)(leaf, subleaf, registers)
        return list(registers)

    with code:
        return lacking_on_x86(cpuid, ctypes.CFUNCTYPE(word)(start + xgetbv_offset))


@functools.cache
def offers_amx() -> bool:
    """It is not among `lacking`, since only narrow products use it, and those check for it."""
    if platform.machine() != "x86_64":
        return False
    states = ctypes.c_uint64()
    _arch_prctl(_OFFERED_STATES, ctypes.addressof(states))
    return bool(states.value >> AMX_DATA & 1)


def grants_amx() -> bool:
    """Asks for it, which a sandbox may refuse."""
    return offers_amx() and _arch_prctl(REQUEST_STATE, AMX_DATA) == 0


def _arch_prctl(*arguments: int) -> int:
    return int(ctypes.CDLL(None).syscall(*map(ctypes.c_long, (ARCH_PRCTL, *arguments))))


def lacking_on_aarch64(getauxval: Callable[[int], int]) -> frozenset[str]:
    words = {key: getauxval(key) for key in _AARCH64_BITS}
    return frozenset(
        name
        for key, bits in _AARCH64_BITS.items()
        for name, bit in bits.items()
        if not words[key] >> bit & 1
    )


def lacking_on_x86(
    cpuid: Callable[[int, int], Sequence[int]], xgetbv: Callable[[], int]
) -> frozenset[str]:
    @functools.cache
    def registers(leaf: int, subleaf: int) -> Sequence[int]:
        # For a leaf that it does not have, an Intel CPU repeats its last.
        return cpuid(leaf, subleaf) if leaf <= cpuid(leaf & _EXTENDED, 0)[_EAX] else (0, 0, 0, 0)

    absent = {
        name
        for (leaf, subleaf, register), bits in _X86_BITS.items()
        for name, bit in bits.items()
        if not registers(leaf, subleaf)[register] >> bit & 1
    }
    if registers(_AVX10_LEAF, 0)[_EBX] & 0xFF < 2:
        absent.add("avx10.2")
    saved = xgetbv() if registers(1, 0)[_ECX] >> _HAS_XGETBV & 1 else 0
    for state, prefixes in _SAVED_STATES.items():
        if saved & state != state:
            absent.update(name for name in CHECKED["x86_64"] if name.startswith(prefixes))
    return frozenset(absent)
