"""Learns from a kernel's trials which other knobs are worth one."""

from collections.abc import Mapping, Sequence

import numpy as np

from schedules.kernel.knobs import Setting

Choice = Mapping[str, Setting]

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
