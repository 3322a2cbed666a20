"""What a symbolic size is taken for, where a rule's choice depends on it."""

import math
from collections.abc import Iterable

from topi_ext.sizes import Size

_TYPICAL_SIZE = 32


def estimate(sizes: Iterable[Size]) -> int:
    """The product of the sizes."""
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in sizes)
