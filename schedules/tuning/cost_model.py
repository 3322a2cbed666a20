"""Learns which knobs are worth a trial: from a kernel's own trials, and from the others'."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from schedules.kernel.knobs import Setting

Choice = Mapping[str, Setting]
_Change = tuple[str, Setting]

_TREES = 40  # few, since it is trained again before each trial
_SLOWEST = 4.0  # how much slower than the default a bad trial was teaches nothing more
_PARAMETERS = {
    "max_depth": 4,
    "eta": 0.25,
    "min_child_weight": 0,
    "subsample": 0.8,
    "colsample_bynode": 0.7,
    "nthread": 1,  # idle OpenMP threads would spin through the next measurement
    "verbosity": 0,
}


class Lessons:
    """What each change from a default has done to the time of the kernels that tried it."""

    def __init__(self, trials: Iterable[tuple[Choice, Choice, float]]) -> None:
        """Each trial is its kernel's default, its own knobs, and the ratio of their times."""
        self._effects: dict[_Change, list[float]] = defaultdict(list)
        for default, knobs, ratio in trials:
            changes = _changes(default, knobs)
            for change in changes:
                self._effects[change].append(math.log(min(ratio, _SLOWEST)) / len(changes))

    def expected(self, default: Choice, knobs: Choice) -> float:
        """The logarithm of that ratio. Few trials count for less, and an untried change for 0."""
        effects = (self._effects.get(change, ()) for change in _changes(default, knobs))
        return sum(sum(each) / (len(each) + 1) for each in effects)


def _changes(default: Choice, knobs: Choice) -> list[_Change]:
    return [(name, value) for name, value in knobs.items() if default.get(name) != value]


def predict(
    tried: Sequence[Choice], ratios: Sequence[float], untried: Sequence[Choice], seed: int
) -> np.ndarray:
    """The logarithm of each untried choice's time over the default's."""
    import xgboost  # optional, and the searches that do not learn do without it

    rows = [dict(map(_feature, choice.items())) for choice in [*tried, *untried]]
    names = sorted({name for row in rows for name in row})
    features = np.array([[row.get(name, np.nan) for name in names] for row in rows])
    labels = np.log(np.minimum(ratios, _SLOWEST))
    known = xgboost.DMatrix(features[: len(tried)], labels, nthread=1)
    model = xgboost.train(_PARAMETERS | {"seed": seed}, known, _TREES)
    return model.predict(xgboost.DMatrix(features[len(tried) :], nthread=1))


def _feature(knob: tuple[str, Setting]) -> tuple[str, float]:
    name, value = knob
    return (f"{name}={value}", 1) if isinstance(value, str) else (name, value)
