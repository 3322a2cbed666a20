"""Which of a model's outputs make up torchvision's dict of detections."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from relay_frontend.runtime.structure import COUNTS, Tree, by_image

_REQUIRED = {"boxes", "labels", "scores"}
_KEYS = _REQUIRED | {"masks", "keypoints", "keypoints_scores"}

Shapes = Sequence[Sequence[int | str]]


def detection_outputs(tree: Tree, shapes: Shapes) -> list[dict[str, int]]:
    """For each such dict in `tree`, the place of its tensors among the flat outputs.

    With a dynamic batch one dict holds every image's, which `detections_by_image` tells apart.
    """
    return [places for places, _ in _dicts(tree, shapes)]


def detections_by_image(tree: Tree, outputs: Sequence[Any]) -> list[dict[str, Any]]:
    """The dict of each image, from the flat outputs of a call."""
    images = []
    for places, counts in _dicts(tree, [getattr(output, "shape", ()) for output in outputs]):
        found = {key: outputs[place] for key, place in places.items()}
        images += [found] if counts is None else by_image(found, outputs[counts])
    return images


def places_of_detections(tree: Tree, shapes: Shapes) -> set[int]:
    """All the flat outputs that `detections_by_image` reads."""
    dicts = _dicts(tree, shapes)
    counts = {place for _, place in dicts if place is not None}
    return counts.union(*(places.values() for places, _ in dicts))


def _dicts(tree: Tree, shapes: Shapes) -> list[tuple[dict[str, int], int | None]]:
    """Each comes with the place of its images' counts, if it has several images."""
    found: list[tuple[dict[str, int], int | None]] = []

    def visit(node: Tree, places: Iterator[int]) -> int | None:
        if node["kind"] == "tensor":
            return next(places)
        items = [visit(item, places) for item in node.get("items", ())]
        entries = dict(zip(node.get("keys", ()), items))
        tensors = {key: at for key, at in entries.items() if key in _KEYS and at is not None}
        if _are_detections({key: shapes[place] for key, place in tensors.items()}):
            found.append((tensors, entries[COUNTS] if node["kind"] == "per_image" else None))
        return None

    visit(tree, iter(range(len(shapes))))
    return found


def _are_detections(shapes: Mapping[str, Sequence[int | str]]) -> bool:
    return (
        shapes.keys() >= _REQUIRED
        and tuple(shapes["boxes"][1:]) == (4,)
        and len(shapes["labels"]) == len(shapes["scores"]) == 1
    )
