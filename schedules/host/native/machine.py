"""What the C runtime knows of this machine, for Python to ask with no model loaded."""

import ctypes
import functools
import platform

from schedules.host.native.building import built


@functools.cache
def machine_library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(built(platform.machine()) / "machine.so"))
    library.topi_cpu_lacking.restype = ctypes.c_uint64
    library.topi_usable_cores.argtypes = ctypes.c_char_p, ctypes.c_bool
    library.topi_usable_cpus.argtypes = (ctypes.c_void_p,)
    library.topi_checksum.argtypes = ctypes.c_void_p, ctypes.c_size_t
    library.topi_checksum.restype = ctypes.c_uint32
    return library
