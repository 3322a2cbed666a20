"""How far a model's outputs are from those that it should give, over any number of samples."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from relay_frontend.runtime.detection_outputs import detections_by_image, places_of_detections
from relay_frontend.runtime.signature import Signature

Detections = Mapping[str, np.ndarray]

DETECTIONS = "detections"  # stands for all their outputs together
# A detection is kept if it has its label and is within these.
_LEAST_OVERLAP = 0.75  # intersection over union, as in COCO's strict metric
_MOST_SCORE_CHANGE = 0.1
_MOST_CHANGE = 0.25  # of a mask or of keypoints, relative to their norm
_THINNEST = 1e-3  # of a box, relative to its longer side
_BOX_KEYS = ("boxes", "labels", "scores")


class OutputError:
    """For a float output, `norm(got - want) / norm(want)`. For detections, the share that is lost
    or changed. A model that gives neither is judged by the share of elements that changed.
    """

    def __init__(self, signature: Signature) -> None:
        outputs = signature.outputs
        self._tree = signature.output_structure
        detected = places_of_detections(self._tree, [o.shape for o in outputs])
        others = {place: info for place, info in enumerate(outputs) if place not in detected}
        floats = {place: info for place, info in others.items() if "float" in info.dtype}
        self._are_floats = bool(floats or detected)
        judged = floats if self._are_floats else others
        self._names = {place: info.name for place, info in judged.items()}
        self._sums = {place: np.zeros(2) for place in judged}  # of the difference, and the whole
        self._detections = 0
        self._lost = 0.0
        self._drift = 0.0  # of those that are kept

    def add(self, got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> None:
        """Take in one sample's flat outputs."""
        for place, sums in self._sums.items():
            sums += (_energies if self._are_floats else _changes)(got[place], want[place])
        for ours, theirs in zip(*(detections_by_image(self._tree, side) for side in (got, want))):
            drifts = _drifts_of_kept(ours, theirs)
            count = max(len(ours["boxes"]), len(theirs["boxes"]))
            self._detections += count
            self._lost += count - len(drifts)
            self._drift += sum(drifts)
            if any(np.isnan(ours[key]).any() > np.isnan(theirs[key]).any() for key in ours):
                self._lost = math.inf

    def by_output(self) -> dict[str, float]:
        """Detections are left out if neither side has any."""
        errors = {self._names[place]: _ratio(*sums) for place, sums in self._sums.items()}
        if self._are_floats:
            errors = {name: math.sqrt(error) for name, error in errors.items()}
        return errors | ({DETECTIONS: self._lost / self._detections} if self._detections else {})

    def worst(self) -> float | None:
        """None if there was nothing to compare."""
        return max(self.by_output().values(), default=None)

    def distance(self) -> float:
        """As `worst`, but it also grows as detections move, long before one is lost."""
        return (self.worst() or 0) + self._drift / max(self._detections, 1)


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.inf if part else 0.0


def _energies(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    """NaN and infinities must be just where float32 has them."""
    if got.shape != want.shape:
        return math.inf, 0
    got, want = got.astype("float64"), want.astype("float64")
    if not (np.isfinite(got).all() and np.isfinite(want).all()):
        is_finite = np.isfinite(got) & np.isfinite(want)
        if not np.array_equal(got[~is_finite], want[~is_finite], equal_nan=True):
            return math.inf, 0
        got, want = got[is_finite], want[is_finite]
    return float(np.square(got - want).sum()), float(np.square(want).sum())


def _changes(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    if got.shape != want.shape:
        return math.inf, 0
    return float(np.count_nonzero(got != want)), want.size


def _drifts_of_kept(ours: Detections, theirs: Detections) -> list[float]:
    """How far each of theirs that we have too has moved. The closest are paired first."""
    overlaps = _overlaps(ours["boxes"], theirs["boxes"])
    changes = np.abs(ours["scores"].astype("float64")[:, None] - theirs["scores"].astype("float64"))
    is_near = (overlaps >= _LEAST_OVERLAP) & (changes <= _MOST_SCORE_CHANGE)
    pairs = np.argwhere(is_near & (ours["labels"][:, None] == theirs["labels"])).tolist()
    drifts = 1 - overlaps + changes
    others = theirs.keys() - _BOX_KEYS
    kept: dict[int, float] = {}
    taken: set[int] = set()
    for i, j in sorted(pairs, key=lambda pair: drifts[tuple(pair)]):
        errors = (_ratio(*_energies(ours[key][i], theirs[key][j])) for key in others)
        if i not in kept and j not in taken and all(error <= _MOST_CHANGE**2 for error in errors):
            kept[i] = float(drifts[i, j])
            taken.add(j)
    return list(kept.values())


def _overlaps(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Intersection over union. A box with no area counts as a thin one."""
    a, b = rows.astype("float64")[:, None], columns.astype("float64")[None]
    with np.errstate(all="ignore"):
        longest = np.abs(b[..., 2:] - b[..., :2]).max(-1, keepdims=True)
        margin = _THINNEST * longest + np.finfo("float32").tiny

        def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return np.maximum(high - low + margin, 0).prod(-1)

        common = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
        return common / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - common)
