"""A model as `run` sees it: what it takes from a file, and what its outputs stand for."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from relay_frontend.cli.files import photographs, tensor_files
from relay_frontend.cli.files.photographs import Photograph
from relay_frontend.runtime.detection_outputs import (
    detection_outputs,
    detections_by_image,
    places_of_detections,
)
from relay_frontend.runtime.runner import Runner
from relay_frontend.runtime.signature import TensorInfo
from relay_frontend.vision import drawing
from relay_frontend.vision.maps import Map, may_be_image, may_be_map

if TYPE_CHECKING:
    from relay_frontend.vision.video import Frame

LEAST_DRAWN_SCORE = 0.5

Detections = Mapping[str, np.ndarray]  # torchvision's dict, for one image
Given = tuple[list[np.ndarray], Photograph | None]

_BATCHED_RANK = 4


class Predictor:
    def __init__(self, runner: Runner, as_image: bool = False) -> None:
        self.runner = runner
        self.artifact = runner.artifact
        self.labels = self.artifact.labels
        signature = self.artifact.signature
        self.inputs, self.outputs = signature.inputs, signature.outputs
        shapes = [info.shape for info in self.outputs]
        self.detections = detection_outputs(signature.output_structure, shapes)
        self.places_of_detections = places_of_detections(signature.output_structure, shapes)
        self.place_of_image = self._place_of_image() if as_image else None

    def _place_of_image(self) -> int:
        for place, info in enumerate(self.outputs):
            if may_be_image(info.shape) and place not in self.places_of_detections:
                return place
        raise ValueError(
            "--as-image needs a model that returns ([1,] 1 or 3, height, width), "
            f"but this one returns {', '.join(map(str, self.outputs))}"
        )

    def warn_of_three_classes(self) -> None:
        """Nothing but their names tells them from red, green and blue."""
        if self.place_of_image is not None or self.detections or len(self.labels or ()) == 3:
            return
        first = next(filter(self.may_be_map, self.outputs), None)
        if first and first.shape[-3:-2] == (3,):
            logging.getLogger("topi_ext").warning(
                "taking %s for the scores of 3 classes; if it is an image, give --as-image", first
            )

    def read(self, path: str | Path) -> Given:
        path = Path(path)
        tensor_files.check_count(path, self.inputs)
        if not tensor_files.is_photograph(path):
            return tensor_files.read_inputs(path, self.inputs), None
        artifact = self.artifact
        photograph = Photograph.read(
            path, self.inputs[0], artifact.preprocessing, bool(self.detections), artifact.frames
        )
        return [photograph.pixels], photograph

    def take(self, frame: "Frame") -> Given:
        if order := self.artifact.frames:
            photograph = Photograph.of_frame(frame.pixels(order), order)
        else:
            image = Image.fromarray(frame.pixels())
            photograph = Photograph.of_image(
                image, self.inputs[0], self.artifact.preprocessing, bool(self.detections)
            )
        return [photograph.pixels], photograph

    def check_takes_photographs(self, example: str) -> None:
        artifact = self.artifact
        tensor_files.check_count(Path(example), self.inputs)
        photographs.check_usable(
            example, artifact.preprocessing, bool(self.detections), artifact.frames
        )
        (info,) = self.inputs
        batch = info.shape[0] if len(info.shape) == _BATCHED_RANK else 1
        if isinstance(batch, int) and batch != 1:
            raise ValueError(
                f"photographs and frames run one at a time, but the model takes {info}; "
                "compile it for a batch of 1, and use --streams to run several at once"
            )

    def may_be_map(self, info: TensorInfo) -> bool:
        """A model that takes a batch gives one too, so its (images, classes) is no map."""
        takes_batch = any(len(given.shape) == _BATCHED_RANK for given in self.inputs)
        return may_be_map(info.shape) and not (takes_batch and len(info.shape) == 2)

    def check_drawable(self) -> None:
        if not (self.detections or any(map(self.may_be_map, self.outputs))):
            raise self.nothing_to_draw()

    def nothing_to_draw(self) -> ValueError:
        return ValueError(
            "--draw needs a model that returns a dict of boxes (N, 4), labels (N,) and scores "
            "(N,), or a map ([1,] [classes,] height, width) in the proportions of its input, "
            f"but this one returns {', '.join(map(str, self.outputs))}"
        )


@dataclass(frozen=True)
class Prediction:
    """The outputs of one call, and the photograph that it was given, if any."""

    predictor: Predictor
    outputs: list[np.ndarray]
    photograph: Photograph | None
    _maps: dict[int, Map | None] = field(default_factory=dict)

    def detections(self) -> Sequence[Detections]:
        """Each image's, in the input's pixels."""
        return detections_by_image(self.predictor.artifact.signature.output_structure, self.outputs)

    def moved(
        self, found: Detections, chosen: slice | np.ndarray, with_masks: bool = True
    ) -> dict[str, np.ndarray]:
        """Some of them, in the photograph's pixels."""
        tensors = {key: found[key][chosen] for key in found if with_masks or key != "masks"}
        return self.photograph.located(tensors) if self.photograph else tensors

    def located(self) -> list[np.ndarray]:
        """Every output, with detections in the photograph's pixels."""
        outputs = list(self.outputs)
        for places in self.predictor.detections:
            found = {key: outputs[place] for key, place in places.items()}
            for key, value in self.moved(found, slice(None)).items():
                outputs[places[key]] = value
        return outputs

    def map_at(self, place: int) -> Map | None:
        if place == self.predictor.place_of_image:
            return None
        if place not in self._maps:
            is_possible = self.photograph and self.predictor.may_be_map(
                self.predictor.outputs[place]
            )
            self._maps[place] = Map.of(self.outputs[place], self._seen()) if is_possible else None
        return self._maps[place]

    def drawn(self, least: float | None) -> tuple[Image.Image, str]:
        """The picture, and what it shows in words."""
        assert self.photograph is not None
        predictor = self.predictor
        if (at := predictor.place_of_image) is not None:
            picture = drawing.as_picture(self.outputs[at], predictor.artifact.preprocessing)
            name = predictor.outputs[at].name
            return picture, f"{name}, an image of {picture.width}x{picture.height}"
        image = self.photograph.image
        if predictor.detections:
            found = self.detections()[0]
            least = LEAST_DRAWN_SCORE if least is None else least
            shown = best_of(found, least)
            picture = drawing.draw(image, self.moved(found, shown), predictor.labels)
            total = len(found["scores"])
            return picture, f"{len(shown)} of {total} detections score at least {least:g}"
        for place, info in enumerate(predictor.outputs):
            if shown_map := self.map_at(place):
                # What a model of frames crops for itself is not in the photograph's `region`.
                steps = predictor.artifact.preprocessing
                region = steps.region(image) if steps else self.photograph.region()
                picture = drawing.draw_map(image, shown_map, region, predictor.labels)
                return picture, f"{info.name}, {_in_words(shown_map)}"
        raise predictor.nothing_to_draw()

    def _seen(self) -> tuple[int, int]:
        """A width and a height in the proportions of what the network saw."""
        assert self.photograph is not None
        steps = self.predictor.artifact.preprocessing
        return steps.size[::-1] if steps and steps.size else self.photograph.size


def best_of(found: Detections, least: float | None = None, count: int | None = None) -> np.ndarray:
    """Which these are, the best first."""
    scores = found["scores"]
    order = np.argsort(-scores.astype(np.float64), kind="stable")
    return (order if least is None else order[scores[order] >= least])[:count]


def _in_words(found: Map) -> str:
    if found.holds_classes:
        return f"a segmentation with {len(found.shares())} of its classes"
    known = found.values[np.isfinite(found.values)]
    if not known.size:
        return "a map with no finite value"
    return f"a map from {float(known.min()):.4g} (dark) to {float(known.max()):.4g} (light)"
