"""What a kernel is compiled for, in place of the arguments that vary from call to call."""

from typing import NamedTuple


class TensorType(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...]  # None where the size is open


class OpenSize(NamedTuple):
    """An integer argument that may differ from call to call."""

    name: str
