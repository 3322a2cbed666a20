"""Which of a model's outputs make up torchvision's dict of detections."""

from collections.abc import Iterator, Mapping, Sequence

from relay_frontend.runtime.structure import Tree

_REQUIRED = {"boxes", "labels", "scores"}
_KEYS = _REQUIRED | {"masks", "keypoints", "keypoints_scores"}


def detection_outputs(tree: Tree, shapes: Sequence[Sequence[int | str]]) -> list[dict[str, int]]:
    """For each such dict in `tree`, the place of its tensors among the flat outputs."""
    found: list[dict[str, int]] = []

    def visit(node: Tree, places: Iterator[int]) -> int | None:
        if node["kind"] == "tensor":
            return next(places)
        items = [visit(item, places) for item in node.get("items", ())]
        entries = zip(node.get("keys", ()), items)
        tensors = {key: place for key, place in entries if key in _KEYS and place is not None}
        if _are_detections({key: shapes[place] for key, place in tensors.items()}):
            found.append(tensors)
        return None

    visit(tree, iter(range(len(shapes))))
    return found


def _are_detections(shapes: Mapping[str, Sequence[int | str]]) -> bool:
    return (
        shapes.keys() >= _REQUIRED
        and tuple(shapes["boxes"][1:]) == (4,)
        and len(shapes["labels"]) == len(shapes["scores"]) == 1
    )
