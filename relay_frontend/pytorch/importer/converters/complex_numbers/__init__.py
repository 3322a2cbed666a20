"""Converters for nodes that take or give a complex tensor, which is held as a `Complex`."""

from relay_frontend.pytorch.importer.converters.complex_numbers import (  # noqa: F401
    arithmetic,
    by_part,
    fourier,
)
from relay_frontend.pytorch.importer.converters.complex_numbers.table import (
    COMPLEX_CONVERTERS,
    complex_type_in,
)

__all__ = ["COMPLEX_CONVERTERS", "complex_type_in"]
