"""From planned functions to machine code."""

from schedules.codegen.linking import (
    ObjectFile,
    link,
    link_with_runtime,
    model_program,
    standing_pool,
)
from schedules.codegen.lowering import TRUSTS_CALLER, generate

__all__ = [
    "TRUSTS_CALLER",
    "ObjectFile",
    "generate",
    "link",
    "link_with_runtime",
    "model_program",
    "standing_pool",
]
