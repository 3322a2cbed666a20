"""What a line of JSON says of a prediction. Its length does not grow with a tensor's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_frontend.cli.running.predictor import Detections, Prediction, Predictor, best_of
from relay_frontend.vision.drawing import MASK_THRESHOLD

_USUAL_TOP = 5
_MOST_VALUES = 2048  # the usual embeddings fit
_MOST_CLASSES = 32  # of a segmentation

Fields = dict[str, Any]


@dataclass(frozen=True)
class Recorder:
    predictor: Predictor
    count: int | None  # of classes or detections
    least: float | None  # score of a detection

    def options(self) -> Fields:
        """Those that change a line, by their names on the command line."""
        options: Fields = {"print_top": self.count}
        if self.predictor.detections:
            is_plain = self.least is None or math.isfinite(self.least)
            options["min_score"] = self.least if is_plain else str(self.least)
        elif self.count == _USUAL_TOP:
            options["print_top"] = None
        if self.predictor.place_of_image is not None:
            options["as_image"] = True
        return {name: value for name, value in options.items() if value is not None}

    def fields(self, prediction: Prediction) -> Fields:
        predictor = self.predictor
        fields: Fields = {}
        if prediction.photograph:
            fields["width"], fields["height"] = prediction.photograph.size
        if predictor.detections:
            images = prediction.detections()
            fields["detections"] = [
                {"image": number} | entry if len(images) > 1 else entry
                for number, found in enumerate(images)
                for entry in self._detections(prediction, found)
            ]
        elif prediction.outputs and _are_scores(prediction.outputs[0]):
            fields["top"] = self._top(prediction.outputs[0].reshape(-1))
        others = {
            info.name: self._tensor(prediction, place)
            for place, info in enumerate(predictor.outputs)
            if place not in predictor.places_of_detections
        }
        return fields | ({"outputs": others} if others else {})

    def _top(self, scores: np.ndarray) -> list[Fields]:
        best = np.argsort(-scores.astype(np.float64), kind="stable")[: self.count or _USUAL_TOP]
        names = self._names_for(scores)
        return [
            _named(label, names) | {"score": score}
            for label, score in zip(best.tolist(), _plain(scores[best]))
        ]

    def _detections(self, prediction: Prediction, every: Detections) -> list[Fields]:
        chosen = best_of(every, self.least, self.count)
        found = prediction.moved(every, chosen, with_masks=False)
        columns = {"score": _plain(found.pop("scores")), "box": _plain(found.pop("boxes"))}
        labels = _plain(found.pop("labels"))
        columns |= {key: _plain(values) for key, values in found.items()}
        if "masks" in every:
            columns["mask_area"] = [_area(every["masks"][i], prediction) for i in chosen]
        return [
            _named(label, self.predictor.labels) | dict(zip(columns, row))
            for label, *row in zip(labels, *columns.values())
        ]

    def _tensor(self, prediction: Prediction, place: int) -> Fields:
        values = prediction.outputs[place]
        fields: Fields = {"shape": values.shape, "dtype": values.dtype.name}
        is_finite = np.isfinite(values)
        known = values if is_finite.all() else values[is_finite]
        if known.size:
            fields["min"], fields["max"] = _plain(np.array([known.min(), known.max()]))
            mean = float(f"{known.mean(dtype=np.float64):.7g}")
            fields["mean"] = mean if math.isfinite(mean) else None
        if known.size < values.size:
            fields["not_finite"] = values.size - known.size
        found = prediction.map_at(place)
        if found and found.holds_classes:
            names = found.names_among(self.predictor.labels)
            fields["classes"] = [
                _named(label, names) | {"share": float(f"{share:.4g}")}
                for label, share in found.shares()[:_MOST_CLASSES]
            ]
        is_named = place == 0 and _are_scores(values) and self._names_for(values)
        if values.size <= _MOST_VALUES and not (found or is_named):
            fields["values"] = _plain(values)
        return fields

    def _names_for(self, scores: np.ndarray) -> Sequence[str] | None:
        labels = self.predictor.labels
        return labels if labels and len(labels) == scores.size else None


def _are_scores(values: np.ndarray) -> bool:
    """Of one image, as (classes,) or with axes of one around that."""
    is_float = values.dtype.kind not in "biu"
    return is_float and values.size > 1 and values.size in values.shape[:2]


def _named(label: Any, names: Sequence[str] | None) -> Fields:
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    is_known = names and isinstance(label, int) and 0 <= label < len(names)
    return {"class": label, "label": names[label] if names and is_known else None}


def _area(mask: np.ndarray, prediction: Prediction) -> int:
    """In the photograph's pixels. It is counted in the mask's own, which are often far fewer."""
    count = int(np.count_nonzero(mask > MASK_THRESHOLD))
    if prediction.photograph is None or not count:
        return count
    left, top, right, bottom = prediction.photograph.region()
    return round(count * (right - left) * (bottom - top) / mask.size)


def _plain(values: np.ndarray) -> Any:
    """As nested lists, in the fewest digits that keep each value, and None for one not finite."""
    if values.dtype.kind in "biu":
        return values.tolist()
    if values.dtype != np.float64:
        values = values.astype(np.float32).astype(str).astype(np.float64)
    is_finite = np.isfinite(values)
    return (values if is_finite.all() else np.where(is_finite, values, np.array(None))).tolist()
