"""Detections compared as sets, since near ties may swap, or fall either side of a threshold."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from schedules.tuning.closeness import LIMIT

Detections = Mapping[str, Any]

LEAST_SHARE = 0.95
_LIMITS = {"boxes": 0.1, "scores": 1e-3, "labels": 0, "masks": 1e-2, "keypoints_scores": 1e-2}
_SHARE_OF_LARGEST = 1e-3  # the limit where that is less: for low scores, and boxes from 0 to 1
_SLACK_FOR_NUDGES = 10  # they move a box further than rounding does
_NEARBY = 0.1  # of a box's longer side: a box that moves less has not come or gone
_MOST_LISTED = 5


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

    def __str__(self) -> str:
        if self.count == 0 and self.ok:
            return "neither finds anything, so this example shows little"
        parts = [
            f"{self.share:.0%} of the detections agree (limit {LEAST_SHARE:.0%})",
            f"PyTorch has {self.count}",
        ]
        for kind, places in (("the lack of PyTorch's", self.missing), ("our extra", self.extra)):
            if places:
                listed = ", ".join(map(str, places[:_MOST_LISTED])) + ", ..." * (
                    len(places) > _MOST_LISTED
                )
                parts.append(f"no tie or threshold explains {kind} [{listed}]")
        return "; ".join(parts)


class Comparison:
    """A detection that differs is explained if it ties for the last place of a full list, or if
    it comes and goes as PyTorch rounds otherwise.
    """

    def __init__(self, ours: Detections, theirs: Detections) -> None:
        ours, theirs = _tensors(ours), _tensors(theirs)
        twins = _twins(ours, theirs)
        self._found = len(ours["boxes"])
        self._count = len(theirs["boxes"])
        self._share = len(twins) / longest if (longest := max(self._found, self._count)) else 1.0
        self._counts = {self._count}  # of PyTorch's, however it rounds
        missing = _Unmatched(theirs, set(range(self._count)).difference(twins.values()))
        extra = _Unmatched(ours, set(range(self._found)).difference(twins))
        self._missing, self._extra = missing, extra
        self._overlaps = _overlaps(missing.found, extra.found)
        if self._count and self._found == self._count:
            # A rival that overlaps a box may be that box, gone wrong.
            missing.is_tied = _ties(missing.found, ours) & ~self._overlaps.any(1)
            extra.is_tied = _ties(extra.found, theirs) & ~self._overlaps.any(0)

    def note(self, rerun: Detections) -> None:
        """Take in one more of PyTorch's results."""
        self._counts.add(len(rerun["boxes"]))
        self._missing.note(rerun)
        self._extra.note(rerun)

    def agreement(self) -> Agreement:
        missing, extra = self._missing, self._extra
        # A tie may put a rival in a box's place, or move a keypoint or a mask's edge.
        swaps = self._overlaps & missing.exactly.flickers[:, None]
        went = missing.is_excused & (self._found >= min(self._counts))
        came = extra.is_excused & (self._found <= max(self._counts))
        if self._found == self._count:  # in a full list, each box that comes pushes out the last
            went, came = went | missing.is_last(came.sum()), came | extra.is_last(went.sum())
        unexplained = missing.but(went | swaps.any(1)), extra.but(came | swaps.any(0))
        return Agreement(self._share, self._count, *unexplained)


def share_found(ours: Detections, theirs: Detections) -> float:
    return Comparison(ours, theirs).agreement().share


class _Presence:
    """Whether each of some detections has been in one of PyTorch's results, and missed from one."""

    def __init__(self, count: int) -> None:
        self._came, self._went = torch.zeros(2, count, dtype=torch.bool)

    @property
    def flickers(self) -> torch.Tensor:
        return self._came & self._went

    def note(self, is_present: torch.Tensor) -> None:
        self._came |= is_present
        self._went |= ~is_present


class _Unmatched:
    """The detections of one side that the other lacks."""

    def __init__(self, side: Detections, places: set[int]) -> None:
        self._places = sorted(places)
        self._scores = side["scores"]
        self.found = {name: values[self._places] for name, values in side.items()}
        self.is_tied = torch.zeros(len(places), dtype=torch.bool)
        self.exactly = _Presence(len(places))
        self.roughly = _Presence(len(places))

    def note(self, rerun: Detections) -> None:
        has_twin = torch.zeros_like(self.is_tied)
        has_twin[list(_twins(self.found, rerun, _SLACK_FOR_NUDGES))] = True
        boxes = self.found["boxes"]
        reach = _NEARBY * (boxes[:, 2:] - boxes[:, :2]).abs().amax(1, keepdim=True)
        is_near = (_distances(self.found, rerun) <= reach) & _same_labels(self.found, rerun)
        self.exactly.note(has_twin)
        self.roughly.note(has_twin | is_near.any(1))

    @property
    def is_excused(self) -> torch.Tensor:
        return self.is_tied | self.roughly.flickers

    def is_last(self, count: torch.Tensor) -> torch.Tensor:
        """Which are among their side's `count` lowest scores."""
        return torch.lt((self._scores < self.found["scores"][:, None]).sum(1), count)

    def but(self, is_explained: torch.Tensor) -> list[int]:
        return list(itertools.compress(self._places, ~is_explained))


def _ties(some: Detections, full: Detections) -> torch.Tensor:
    """Which of `some` score as the last of a `full` list does."""
    last = float(full["scores"].min())
    return (some["scores"] - last).abs() <= LIMIT * abs(last)


def _overlaps(rows: Detections, columns: Detections) -> torch.Tensor:
    low = torch.maximum(rows["boxes"][:, None, :2], columns["boxes"][:, :2])
    high = torch.minimum(rows["boxes"][:, None, 2:], columns["boxes"][:, 2:])
    return (low <= high).all(2) & _same_labels(rows, columns)


def _same_labels(rows: Detections, columns: Detections) -> torch.Tensor:
    return torch.eq(rows["labels"][:, None], columns["labels"])


def _distances(rows: Detections, columns: Detections) -> torch.Tensor:
    return torch.sub(rows["boxes"][:, None], columns["boxes"]).abs().amax(2)


def _twins(ours: Detections, theirs: Detections, slack: float = 1) -> dict[int, int]:
    """For each of ours that they have too, its place among theirs."""
    shapes = [{name: (v.shape[1:], v.dtype) for name, v in side.items()} for side in (ours, theirs)]
    if shapes[0] != shapes[1] or not len(theirs["boxes"]):
        return {}
    limits = {name: _limit(name, values) * slack for name, values in theirs.items()}

    def agree(i: int, j: int) -> bool:
        return all(_gap(ours[name][i], theirs[name][j]) <= limits[name] for name in theirs)

    twins: dict[int, int] = {}
    taken: set[int] = set()
    for i, j in (_distances(ours, theirs) <= limits["boxes"]).nonzero().tolist():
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
