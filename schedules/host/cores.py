"""How many threads to use, and where."""

import ctypes
import functools
import os

from schedules.host.native.machine import machine_library

MOST_THREADS = 1024


def default_count() -> int:
    """`TVM_NUM_THREADS` if it is set, else the physical cores that the process may use."""
    return _asked() or _cores(usable_cpus(), False)


def compiling_count() -> int:
    """A compiler gains from a core's second thread, as a kernel does not."""
    return _asked() or _cores(usable_cpus(), True)


def checked_count(count: object, name: str = "threads") -> int:
    """`count`, if it is a valid number of threads."""
    if type(count) is not int or not 1 <= count <= MOST_THREADS:
        raise ValueError(f"{name} must be a whole number from 1 to {MOST_THREADS}, got {count!r}")
    return count


def usable_cpus() -> frozenset[int]:
    mask = ctypes.create_string_buffer(MOST_THREADS // 8)  # a cpu_set_t
    machine_library().topi_usable_cpus(mask)
    bits = int.from_bytes(mask.raw, "little")
    return frozenset(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)


def _asked() -> int | None:
    text = os.environ.get("TVM_NUM_THREADS", "").strip()
    return (
        checked_count(int(text) if text.isdecimal() else text, "TVM_NUM_THREADS") if text else None
    )


@functools.cache  # it reads a file for each CPU
def _cores(_cpus: frozenset[int], counts_siblings: bool) -> int:
    return int(machine_library().topi_usable_cores(b"", counts_siblings))
