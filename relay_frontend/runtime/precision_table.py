"""How much each layer of a compiled model rounds, and what that did to its outputs."""

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

_MOST_NAMED = 8  # widened layers in a summary; the table marks them all


@dataclass(frozen=True)
class LayerPrecision:
    name: str
    asked: str
    precision: str  # wider than `asked` if it was widened
    arithmetic: str


@dataclass(frozen=True)
class PrecisionRecord:
    """What a saved file holds of it."""

    asked: dict[str, str] = field(default_factory=dict)  # by the beginnings of names
    layers: tuple[LayerPrecision, ...] = ()
    error: float | None = None
    max_error: float | None = None  # None: no limit
    basis: str = ""  # what the error was measured on, or why it was not

    def summary(self) -> str:
        if not self.basis:
            return "no narrow precision was asked for"
        counts = collections.Counter(layer.arithmetic.split()[0] for layer in self.layers)
        kinds = ", ".join(f"{count} in {kind}" for kind, count in counts.most_common())
        lines = [f"layers: {kinds or 'none that can be narrowed'}; {self._error_text()}"]
        if widened := [x for x in self.layers if x.precision != x.asked]:
            named = ", ".join(f"{x.name} to {x.precision}" for x in widened[:_MOST_NAMED])
            rest = len(widened) - _MOST_NAMED
            lines.append(f"widened {named}" + f", and {rest} more" * (rest > 0))
        return "\n".join(lines)

    def _error_text(self) -> str:
        if self.error is None:
            return f"the error was not measured: {self.basis}"
        limit = "no limit" if self.max_error is None else f"limit {self.max_error:g}"
        return f"error {self.error:.2g} on {self.basis} ({limit})"


class PrecisionTable(Mapping[str, str]):
    """Each layer's precision, by its name. Print it, or give it to a build as `precision=`."""

    def __init__(self, record: PrecisionRecord) -> None:
        self._record = record
        layers = {layer.name: layer.precision for layer in record.layers}
        self._precisions = {"": "float32"} | record.asked | layers

    @property
    def error(self) -> float | None:
        """Of the outputs, against float32's. None if nothing was measured."""
        return self._record.error

    @property
    def layers(self) -> tuple[LayerPrecision, ...]:
        """In running order, each with its `name`, `asked`, `precision` and `arithmetic`."""
        return self._record.layers

    def __getitem__(self, name: str) -> str:
        return self._precisions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._precisions)

    def __len__(self) -> int:
        return len(self._precisions)

    def __or__(self, changes: Mapping[str, str]) -> dict[str, str]:
        """A dict with those changes, each of which also replaces the names under it."""
        changed = tuple(f"{name.removesuffix('.')}." if name else "" for name in changes)
        kept = {name: own for name, own in self.items() if not f"{name}.".startswith(changed)}
        return kept | dict(changes)

    def __repr__(self) -> str:
        rows = [("layer", "precision", "arithmetic", "")] if self.layers else []
        for x in self.layers:
            note = f"widened from {x.asked}" * (x.precision != x.asked)
            rows.append((x.name, x.precision, x.arithmetic, note))
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, self._record.summary()])
