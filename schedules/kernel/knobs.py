"""The named choices of a schedule. A rule states each once: a default, and what else may do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

Setting = int | str
T = TypeVar("T", int, str)


def scope_of(rule: str, number: int) -> str:
    """Of the knobs of a kernel's first, second or later nest that the rule takes."""
    return f"{rule}{number if number > 1 else ''}"


@dataclass
class Knobs:
    """Answers a rule's questions from `wanted`, and remembers the questions as a search space."""

    wanted: Mapping[str, Setting] = field(default_factory=dict)
    chosen: dict[str, Setting] = field(default_factory=dict)
    space: dict[str, tuple[Setting, ...]] = field(default_factory=dict)
    prefix: str = ""

    def choose(self, name: str, default: T, choices: Iterable[T]) -> T:
        name = self.prefix + name
        options: list[Any] = sorted({default, *choices})
        value = (
            options[options.index(self.wanted[name])]
            if self.wanted.get(name) in options
            else default
        )
        self.chosen[name] = value
        self.space[name] = tuple(options)
        return value

    def within(self, scope: str) -> "Knobs":
        return Knobs(self.wanted, self.chosen, self.space, f"{self.prefix}{scope}.")

    def unfit(self) -> dict[str, Setting]:
        """What was wanted and is not on offer."""
        return {
            name: value for name, value in self.wanted.items() if self.chosen.get(name) != value
        }
