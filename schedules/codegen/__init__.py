"""From planned functions to machine code."""

from schedules.codegen.linking import ObjectFile, link
from schedules.codegen.lowering import TRUSTS_CALLER, generate

__all__ = ["TRUSTS_CALLER", "ObjectFile", "generate", "link"]
