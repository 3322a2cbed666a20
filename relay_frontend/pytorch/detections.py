"""Detections compared as sets, since near ties may swap, or fall either side of a threshold."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from schedules.closeness import LIMIT

Detections = Mapping[str, Any]

LEAST_SHARE = 0.95
_LIMITS = {"boxes": 0.1, "scores": 1e-3, "labels": 0, "masks": 1e-2, "keypoints_scores": 1e-2}
_SHARE_OF_LARGEST = 1e-3  # the limit where that is less: for low scores, and boxes from 0 to 1
_SLACK_FOR_NUDGES = 10  # they move a box further than rounding does


@dataclass(frozen=True)
class Agreement:
    """Of one image's detections."""

    share: float
    """How many the other side has too, of whichever side has more."""
    count: int
    """How many PyTorch has."""
    missing: list[int]
    """The places of PyTorch's that we lack, for no tie or threshold."""
    extra: list[int]
    """The places of ours that PyTorch lacks, for no tie or threshold."""

    @property
    def ok(self) -> bool:
        return self.share >= LEAST_SHARE and not self.missing and not self.extra


class Comparison:
    """A detection that differs is explained if it ties for the last place of a full list, or if
    it comes and goes as PyTorch rounds otherwise.
    """

    def __init__(self, ours: Detections, theirs: Detections) -> None:
        ours, theirs = _tensors(ours), _tensors(theirs)
        twins = _twins(ours, theirs)
        found, self._count = len(ours["boxes"]), len(theirs["boxes"])
        self._share = len(twins) / max(found, self._count) if found or self._count else 1.0
        missing = _Unmatched(theirs, set(range(self._count)).difference(twins.values()))
        extra = _Unmatched(ours, set(range(found)).difference(twins))
        if missing.places and found == self._count:
            missing.note_ties(extra, cut=float(ours["scores"].min()))
            extra.note_ties(missing, cut=float(theirs["scores"].min()))
        self._missing, self._extra = missing, extra

    def note(self, rerun: Detections) -> None:
        """Take in one more of PyTorch's results."""
        self._missing.note(rerun)
        self._extra.note(rerun)

    def agreement(self) -> Agreement:
        missing, extra = self._missing, self._extra
        # A tie may also move a keypoint or a mask's edge, in a box that both sides have.
        moved = _twins(extra.boxes(extra.places), missing.boxes(missing.explained))
        excused = extra.explained | {extra.places[row] for row in moved}
        return Agreement(
            self._share,
            self._count,
            [place for place in missing.places if place not in missing.explained],
            [place for place in extra.places if place not in excused],
        )


def share_found(ours: Detections, theirs: Detections) -> float:
    return Comparison(ours, theirs).agreement().share


class _Unmatched:
    """The detections of one side that the other lacks."""

    def __init__(self, side: Detections, places: set[int]) -> None:
        self.places = sorted(places)
        self._side = side
        self._tied: set[int] = set()
        self._came: set[int] = set()
        self._went: set[int] = set()

    @property
    def explained(self) -> set[int]:
        return self._tied | (self._came & self._went)

    def boxes(self, places: Iterable[int]) -> Detections:
        return {name: self._side[name][sorted(places)] for name in ("boxes", "labels", "scores")}

    def note_ties(self, rivals: "_Unmatched", cut: float) -> None:
        own, other = self.boxes(self.places), rivals.boxes(rivals.places)
        is_tied = (own["scores"] - cut).abs() <= LIMIT * abs(cut)
        # A rival that overlaps a box may be that box, gone wrong.
        low = torch.maximum(own["boxes"][:, None, :2], other["boxes"][:, :2])
        high = torch.minimum(own["boxes"][:, None, 2:], other["boxes"][:, 2:])
        may_be_same = (low <= high).all(2) & (own["labels"][:, None] == other["labels"])
        self._tied = set(itertools.compress(self.places, is_tied & ~may_be_same.any(1)))

    def note(self, rerun: Detections) -> None:
        if self.places:
            own = {name: values[self.places] for name, values in self._side.items()}
            present = {self.places[row] for row in _twins(own, rerun, _SLACK_FOR_NUDGES)}
            self._came |= present
            self._went |= set(self.places) - present


def _twins(ours: Detections, theirs: Detections, slack: float = 1) -> dict[int, int]:
    """For each of ours that they have too, its place among theirs."""
    shapes = [{name: (v.shape[1:], v.dtype) for name, v in side.items()} for side in (ours, theirs)]
    if shapes[0] != shapes[1] or not len(theirs["boxes"]):
        return {}
    limits = {name: _limit(name, values) * slack for name, values in theirs.items()}

    def agree(i: int, j: int) -> bool:
        return all(_gap(ours[name][i], theirs[name][j]) <= limits[name] for name in theirs)

    distances = (ours["boxes"][:, None] - theirs["boxes"]).abs().amax(2)
    twins: dict[int, int] = {}
    taken: set[int] = set()
    for i, j in (distances <= limits["boxes"]).nonzero().tolist():
        if i not in twins and j not in taken and agree(i, j):
            twins[i] = j
            taken.add(j)
    return twins


def _limit(name: str, values: torch.Tensor) -> float:
    limit = _LIMITS.get(name, _LIMITS["boxes"])
    if name not in ("boxes", "scores"):
        return limit
    return min(limit, _SHARE_OF_LARGEST * float(values.nan_to_num(0, 0, 0).abs().max()))


def _tensors(side: Detections) -> Detections:
    return {name: torch.as_tensor(values).cpu() for name, values in side.items()}


def _gap(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return float((ours.double() - theirs.double()).abs().max()) if ours.numel() else 0.0
