"""The table of converters."""

from collections.abc import Callable
from typing import Any, TypeVar

Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}


def converts(*overloads: str) -> Callable[[Converter], Converter]:
    """Register a converter for "add.Tensor", "relu" (the default overload) or "lib::name"."""

    def register(converter: Converter) -> Converter:
        for overload in overloads:
            namespace, _, name = overload.rpartition("::")
            suffix = "" if "." in name else ".default"
            CONVERTERS[f"{namespace or 'aten'}.{name}{suffix}"] = converter
        return converter

    return register
