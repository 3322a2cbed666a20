"""A kernel's sets of knobs, numbered."""

import math
from collections.abc import Callable, Iterator, Mapping

from schedules.kernel.knobs import Setting
from schedules.planning.plans import Plan

Config = dict[str, Setting]
Space = Mapping[str, tuple[Setting, ...]]

_ALGORITHM = "algorithm"


class ConfigSpace:
    """For each algorithm, the default first, every combination of the knobs that it offers.

    A knob's choices may depend on another's, so two numbers can give the same kernel.
    """

    def __init__(self, default: Plan, plan: Callable[[Config], Plan]) -> None:
        self._grids: list[Space] = [default.space]
        if _ALGORITHM in default.space:
            chosen = default.knobs[_ALGORITHM]
            algorithms = sorted(default.space[_ALGORITHM], key=lambda name: name != chosen)
            self._grids = [
                {**plan({_ALGORITHM: name}).space, _ALGORITHM: (name,)} for name in algorithms
            ]

    def __len__(self) -> int:
        return sum(map(_size, self._grids))

    def __iter__(self) -> Iterator[Config]:
        return map(self.get, range(len(self)))

    def __repr__(self) -> str:
        return f"ConfigSpace(len={len(self)}, space_map={self.space_map})"

    @property
    def space_map(self) -> Space:
        """Each knob's choices, under any algorithm."""
        merged: dict[str, tuple[Setting, ...]] = {}
        for grid in self._grids:
            for name, choices in grid.items():
                merged[name] = tuple(dict.fromkeys((*merged.get(name, ()), *choices)))
        return merged

    def get(self, index: int) -> Config:
        rest = index
        for grid in self._grids:
            if 0 <= rest < _size(grid):
                config = {}
                for name, choices in grid.items():
                    rest, place = divmod(rest, len(choices))
                    config[name] = choices[place]
                return config
            rest -= _size(grid)
        raise IndexError(f"there is no configuration {index}: the space has {len(self)}")


def _size(grid: Space) -> int:
    return math.prod(map(len, grid.values()))
