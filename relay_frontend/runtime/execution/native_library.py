"""A CPU model's library, through the C interface of topi_ext_abi.h."""

import _ctypes
import ctypes
import mmap
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p

from schedules.host.loading import library_file

_BESIDE_THE_CODE = 8 << 20  # bytes, for a library's variables and for the libraries that it needs
ERROR_BYTES = 4096
ERRORS = {1: ValueError, 2: TypeError, 3: MemoryError}  # by status


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_char_p),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
    )


class Loan(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64))


class Call(ctypes.Structure):
    _fields_ = (
        ("context", c_void_p),
        ("inputs", POINTER(Tensor)),
        ("input_count", c_int64),
        ("outputs", POINTER(Tensor)),
        ("output_count", c_int64),
        ("error", POINTER(ctypes.c_char)),
        ("loans", POINTER(Loan)),
        ("seconds", POINTER(ctypes.c_double)),
    )


class _Abi(ctypes.Structure):
    _fields_ = (
        ("check_file", c_void_p),
        ("check_cpu", c_void_p),
        ("context_new", CFUNCTYPE(c_void_p, c_void_p, c_int64, c_int, c_void_p)),
        ("run", CFUNCTYPE(c_int, c_void_p)),
        ("context_free", CFUNCTYPE(None, c_void_p)),
    )


class NativeLibrary:
    """ctypes lets go of the GIL for each of these functions."""

    def __init__(self, code: bytes) -> None:
        self._handle = _opened(code)
        abi = _Abi.from_address(self.address_of("topi_runtime"))
        self.context_new, self.run, self.context_free = abi.context_new, abi.run, abi.context_free
        self.take_output = CFUNCTYPE(c_void_p, c_void_p, c_int64)(self._own("take_output"))
        self.size = CFUNCTYPE(c_int64, c_void_p, c_char_p)(self._own("size"))
        self.begin = CFUNCTYPE(ctypes.c_bool, c_void_p)(self._own("begin"))
        self.wait = CFUNCTYPE(c_int, c_void_p)(self._own("wait"))
        self.probe = CFUNCTYPE(c_int, c_void_p, c_void_p)(self._own("probe"))
        self.output_count: int = CFUNCTYPE(c_int64)(self._own("count_outputs"))()
        self.step_count: int = CFUNCTYPE(c_int64)(self._own("count_steps"))()
        self._close = _ctypes.dlclose  # as Python shuts down, modules go before objects

    def address_of(self, symbol: str) -> int:
        try:
            return int(_ctypes.dlsym(self._handle, symbol))  # type: ignore[attr-defined]
        except OSError:
            raise ValueError(f"the model's library is malformed: it has no {symbol}") from None

    def close(self) -> None:
        """Its contexts must have been freed."""
        self._close(self._handle)

    def _own(self, name: str) -> int:
        return self.address_of(f"topi_{name}")


def _opened(code: bytes) -> int:
    with library_file(code) as path:
        try:
            return ctypes.CDLL(path)._handle
        except OSError as error:
            _require_address_space(len(code))
            raise OSError(f"cannot load the model's code: {error}") from None


def _require_address_space(size: int) -> None:
    """The loader does not say why it could not map a file."""
    try:
        mmap.mmap(-1, size + _BESIDE_THE_CODE).close()
    except OSError:
        raise MemoryError("cannot allocate the memory that the model's code needs") from None
