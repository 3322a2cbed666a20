"""The facts about a CPU that tiles are worked out from."""

import functools
import os
from dataclasses import dataclass

import numpy as np
from tvm.target import Target, codegen

from schedules.host import cpu_features
from schedules.targets import architecture_of, features_of, thread_count_of

CACHE_LINE = 64
VECTOR_UNITS = 2  # of a core, that multiply; and as many load
_GLIBC_LEVEL2_CACHE_SIZE = 191  # a `sysconf` name that Python does not list


@dataclass(frozen=True)
class Cpu:
    features: frozenset[str]  # by LLVM's names
    vector_bytes: int
    registers: int  # vector registers
    level2_bytes: int  # of one core
    cores: int

    @staticmethod
    def of(target: Target) -> "Cpu":
        return _facts(str(target), thread_count_of(target))

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // max(np.dtype(dtype).itemsize, 4)

    @property
    def is_amd(self) -> bool:
        return "sse4a" in self.features  # which no other maker has

    @property
    def has_fast_level3(self) -> bool:
        """Only AMD's is near its cores."""
        return self.is_amd

    @property
    def near_bytes(self) -> int:
        """Of a map that is cheap to store and read again."""
        return self.level2_bytes * (16 if self.has_fast_level3 else 2 * self.cores)

    @property
    def side_work_cost(self) -> float:
        """Of adding, rounding and copying vectors beside multiplying them, if it is 1 on AMD's.

        With AVX-512, Intel's cores add on the two units that multiply, and their second-level cache
        moves under half a vector a cycle.
        """
        return 3 if "avx512f" in self.features and not self.is_amd else 1

    @property
    def memory_bytes_a_cycle(self) -> int:
        """That one core can stream. Those with AVX-512 are newer, and have more."""
        return 6 if "avx512f" in self.features else 4


@functools.cache
def _facts(description: str, cores: int) -> Cpu:
    target = Target(description)
    features = frozenset(features_of(target))
    vector_bytes = 64 if "avx512f" in features else 32 if "avx" in features else 16
    registers = 32 if vector_bytes == 64 or architecture_of(target) == "aarch64" else 16
    typical = (1024 if registers == 32 else 256) * 1024
    is_here = target.attrs["mcpu"] == codegen.llvm_get_system_cpu()
    if is_here and not cpu_features.offers_amx():  # a virtual machine may hide it
        features = frozenset(name for name in features if not name.startswith("amx"))
    measured = os.sysconf(_GLIBC_LEVEL2_CACHE_SIZE) if is_here else 0
    return Cpu(features, vector_bytes, registers, measured if measured > 0 else typical, cores)
