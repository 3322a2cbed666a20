"""What the graph asks of a target when it may narrow a layer, and what the target answers."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LayerSizes:
    """A convolution or a linear layer, at typical sizes."""

    rows: tuple[int, ...]  # the result's shape, less its channels
    taps: int
    inputs: int  # of one group
    outputs: int  # of one group
    groups: int
    may_take_winograd: bool

    @property
    def row_count(self) -> int:
        return math.prod(self.rows)


@dataclass(frozen=True)
class Arithmetic:
    """One way to multiply a layer."""

    kind: str  # "float32", "tf32", "float16", "bfloat16", "int16" or "int8"
    cycles: float  # estimated, for one core
    data_dtype: str = "float32"  # of the product's left operand
    terms: int = 1  # the inputs of a group must be a multiple of this
    needs_small_pairs: bool = False
    winograd_tile: int | None = None

    def __str__(self) -> str:
        return self.kind + (f" winograd{self.winograd_tile}" if self.winograd_tile else "")
