"""A model's layers as a table: output shapes, parameters, FLOPs, and what cannot be compiled."""

from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

_WIDEST_OUTPUT = 30  # characters: one layer with many outputs must not widen every line


@dataclass
class Row:
    """One call of a layer. Its numbers include those of the layers inside it."""

    name: str
    kind: str
    output: Any = None
    parameters: int = 0
    flops: int | None = 0


@dataclass(frozen=True)
class Summary:
    inputs: str
    layers: list[Row]
    total: Row
    missing: dict[str, list[str]]
    """The operators that cannot be compiled, with the layers that use them."""
    obstacle: str | None
    """Why the model cannot be compiled, or None if it can."""

    def __str__(self) -> str:
        # The user's own names come last, where no width or script can upset the columns.
        heading = ("output", "parameters", "FLOPs", "compiles", "type", "layer")
        table = [heading, *map(self._cells, self.layers)]
        # A long output overhangs its column, which `tabulate` could only widen or wrap.
        outputs = [cells[0] for cells in table]
        width = min(max(map(len, outputs)), _WIDEST_OUTPUT)
        rest = tabulate(
            [cells[1:] for cells in table],
            tablefmt="plain",
            colalign=("right", "right"),
            disable_numparse=True,
        )
        lines = zip(outputs, rest.splitlines(), strict=True)
        layers = "\n".join(f"{output:{width}}  {line}" for output, line in lines)
        totals = {
            "input": self.inputs,
            "output": self.total.output,
            "parameters": _count(self.total.parameters),
            "FLOPs": _count(self.total.flops),
            "compiles": f"no: {_text(self.obstacle)}" if self.obstacle else "yes",
        }
        whole = tabulate(totals.items(), tablefmt="plain", disable_numparse=True)
        return f"{layers}\n\n{whole}" if self.layers else whole

    def _cells(self, row: Row) -> tuple[str, str, str, str, str, str]:
        users = (layer for layers in self.missing.values() for layer in layers)
        if any(f"{layer}.".startswith(f"{row.name}.") for layer in users):
            compiles = "no"
        else:
            compiles = "?" if self.obstacle and not self.missing else "yes"
        counts = _count(row.parameters), _count(row.flops)
        return str(row.output), *counts, compiles, _text(row.kind), _text(row.name)


def _count(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _text(name: str) -> str:
    return name if name.isprintable() else repr(name)
