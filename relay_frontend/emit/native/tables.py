"""Constants in LLVM IR, as C would lay out structures whose every field has eight bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Address:
    symbol: str


# Text becomes a pointer to it. A tuple is a structure in place, and a list a pointer and a count.
Field: TypeAlias = "int | str | Address | tuple[Field, ...] | list[Field] | None"


class Tables:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # by definition, so that equal ones are one

    def definitions(self, name: str, root: tuple[Field, ...]) -> str:
        """The constant `name`, and all that it points to."""
        value = self._structure(root)
        own = (f"@{known} = private constant {text}" for text, known in self._names.items())
        return "\n".join([*own, f"@{name} = hidden constant {value}"])

    def _structure(self, fields: Iterable[Field]) -> str:
        words = [word for field in fields for word in self._words(field)]
        types = ", ".join(word.partition(" ")[0] for word in words)
        return f"{{{types}}} {{{', '.join(words)}}}, align 8"

    def _words(self, field: Field) -> Iterator[str]:
        if field is None:
            yield "ptr null"
        elif isinstance(field, int):
            yield f"i64 {int(field)}"
        elif isinstance(field, Address):
            yield f"ptr @{field.symbol}"
        elif isinstance(field, str):
            data = field.encode(errors="backslashreplace").replace(b"\0", b"\\0") + b"\0"
            escaped = "".join(chr(b) if b in _PLAIN else f"\\{b:02X}" for b in data)
            yield self._pointer(f'[{len(data)} x i8] c"{escaped}"')
        elif isinstance(field, tuple):
            yield from (word for part in field for word in self._words(part))
        else:
            yield self._pointer(self._structure(field)) if field else "ptr null"
            yield f"i64 {len(field)}"

    def _pointer(self, definition: str) -> str:
        return f"ptr @{self._names.setdefault(definition, f'table{len(self._names)}')}"


_PLAIN = frozenset(range(32, 127)) - set(b'"\\')
