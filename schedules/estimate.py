"""What a symbolic size is taken for, where a rule's choice depends on it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from tvm.ir import Var

from schedules.code import nodes_in, substituted
from topi_ext.sizes import Size, as_index, simplified

_typical: ContextVar[Mapping[str, int] | None] = ContextVar("typical", default=None)


def estimate(sizes: Iterable[Size], unknown: int = 32) -> int:
    """The product of the sizes."""
    typical = _typical.get() or {}
    return math.prod(
        size if isinstance(size, int) else value_at(size, typical) or unknown for size in sizes
    )


@contextmanager
def typical_sizes(values: Mapping[str, int]) -> Iterator[None]:
    """Within it, `estimate` takes symbols of these names for these values."""
    token = _typical.set(values)
    try:
        yield
    finally:
        _typical.reset(token)


def value_at(size: Size, values: Mapping[str, int]) -> int | None:
    """The size, if it is positive and `values` names all that it depends on."""
    size = as_index(size)
    known = {var: as_index(values[var.name]) for var in nodes_in(size, Var) if var.name in values}
    value = simplified(substituted(size, known)) if known else None
    return value if isinstance(value, int) and value > 0 else None
