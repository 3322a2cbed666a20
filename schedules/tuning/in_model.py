"""Confirming kernels' winners inside their model, where the caches are as they will be.

A build tries one finalist of every kernel at once, since each kernel's time is taken apart.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from schedules.records.record import Key
from schedules.tuning.cost_model import Choice
from schedules.tuning.task import Timer, WholeModel

_LEAST_TURN_SECONDS = 0.03


def shortlist(
    model: WholeModel, default: Timer, finalists: Mapping[Key, Sequence[Choice]], rounds: int
) -> dict[Key, Choice]:
    """The fastest of each kernel's finalists."""
    count = max(map(len, finalists.values()))
    if count == 1:
        return {key: choices[0] for key, choices in finalists.items()}
    timers = [
        model.timer({key: choices[i] for key, choices in finalists.items() if i < len(choices)})
        for i in range(count)
    ]
    times = _in_turns([default, *timers], rounds)
    champions = {}
    for key, choices in finalists.items():
        own = _of_kernel(model, key, times)
        ratios = np.median(own[1 : 1 + len(choices)] / own[0], axis=1)
        champions[key] = choices[int(ratios.argmin())]
    return champions


def final(
    model: WholeModel, default: Timer, champions: Mapping[Key, Choice], rounds: int
) -> tuple[dict[Key, np.ndarray], np.ndarray]:
    """The seconds of one call of each champion, and of all the other kernels together.

    Each has a row for the default build and one for the tuned, and a column for each round.
    """
    times = _in_turns([default, model.timer(champions)], rounds)
    others = times[..., [key not in champions for key in model.calls]].sum(-1)
    return {key: _of_kernel(model, key, times) for key in champions}, others


def _of_kernel(model: WholeModel, key: Key, times: np.ndarray) -> np.ndarray:
    return np.asarray(times[..., [call == key for call in model.calls]].mean(-1))


def _in_turns(timers: Sequence[Timer], rounds: int) -> np.ndarray:
    """Seconds by build, round and kernel call."""
    turns: list[list[np.ndarray]] = [[] for _ in timers]
    for number in range(rounds):
        for index in np.roll(range(len(timers)), number):
            timer = timers[index]
            runs = int(_LEAST_TURN_SECONDS / sum(timer())) + 1  # that call fills the caches
            turns[index].append(np.median([timer() for _ in range(runs)], axis=0))
    return np.array(turns)
