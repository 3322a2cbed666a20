"""The parts of a traced torchvision detector that loop or branch on data, each as one operator."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from relay_frontend.pytorch.capture.detectors import operators
from relay_frontend.pytorch.capture.torchscript.known import as_tensors, value_of
from relay_frontend.pytorch.internals import Graph, Value, jit_interpret_graph


def stand_in_for(call: Any, body: Graph) -> Callable[..., Any] | None:
    """What replaces `call`, if it calls one of torchvision's scripted functions."""
    name = function_name(call)
    if name not in _SCRIPTED:
        return None
    stand_in, probe = _SCRIPTED[name]
    # A file holds the code of the torchvision that traced it, so its name alone proves nothing.
    with ThreadPoolExecutor(1) as outside_the_capture:  # whose modes and swaps are this thread's
        if not outside_the_capture.submit(_agree, stand_in, body, probe).result():
            raise ValueError(
                f"the trace's {name} is not the one that topi-ext knows; "
                "trace the model again with the installed torchvision"
            )
    if stand_in is _suppress:
        return lambda *args: _suppress(*args, limit=_rows_read(call.output()))
    return stand_in


def _agree(stand_in: Callable[..., Any], body: Graph, probe: Callable[[], tuple[Any, ...]]) -> bool:
    try:
        torch.testing.assert_close(stand_in(*probe()), jit_interpret_graph(body, probe()))
    except (AssertionError, RuntimeError):
        return False
    return True


def function_name(call: Any) -> str:
    qualified = call.inputsAt(0).type().annotation_str
    return re.sub(r"^__torch__\.|___torch_mangle_\d+\.", "", qualified)


@dataclass(frozen=True)
class Pooler:
    """A traced `MultiScaleRoIAlign`, which aligns each level's boxes and scatters them back."""

    sources: list[Value]
    """The boxes, their levels, and the map of each level."""
    scales: list[float]
    size: Sequence[int]
    sampling_ratio: int

    @classmethod
    def of(cls, graph: Graph) -> "Pooler | None":
        """None unless `graph` is exactly that, and then it is replayed as any other."""
        owner = next(graph.inputs()).type().annotation_str
        if not re.fullmatch(r"__torch__\.torchvision\.ops\.poolers\..*MultiScaleRoIAlign", owner):
            return None
        try:
            return cls._matched(next(graph.outputs()))
        except _MismatchError:
            return None

    @classmethod
    def _matched(cls, result: Value) -> "Pooler":
        maps: list[Value] = []
        scales: list[float] = []
        numbers = []
        shared = set()
        while not maps or result.node().kind() != "aten::zeros":
            result, axis, places, part = _inputs(result, "aten::scatter")
            aligned = _inputs(part, "aten::to")[0]
            features, boxes, scale, *options = _inputs(aligned, "torchvision::roi_align")
            rois, indices = _inputs(boxes, "aten::index")
            read = _picked_level(_inputs(indices, "prim::ListConstruct")[0])
            written = _picked_level(_inputs(_inputs(places, "aten::expand")[0], "aten::view")[0])
            if read != written or _constant(axis) != 0:
                raise _MismatchError
            levels, number = read
            shared.add((rois, levels, *map(_constant, options)))
            maps.insert(0, features)
            scales.insert(0, _constant(scale))
            numbers.append(number)
        rois, levels, height, width, sampling_ratio, is_aligned = shared.pop()
        if shared or is_aligned or numbers[::-1] != list(range(len(maps))):
            raise _MismatchError
        return cls([rois, levels, *maps], scales, (height, width), sampling_ratio)

    def __call__(self, rois: Tensor, levels: Tensor, *maps: Tensor) -> Any:
        return operators.multi_scale_roi_align(
            maps, rois, levels, self.size, self.scales, self.sampling_ratio
        )


class _MismatchError(Exception):
    pass


def _inputs(value: Value, kind: str) -> list[Value]:
    if value.node().kind() != kind:
        raise _MismatchError
    return list(value.node().inputs())


def _constant(value: Value) -> Any:
    _inputs(value, "prim::Constant")
    return value.toIValue()


def _picked_level(places: Value) -> tuple[Value, int]:
    """The two sides of `torch.where(levels == level)[0]`."""
    (found,) = _inputs(places, "prim::ListUnpack")
    levels, level = _inputs(_inputs(found, "aten::where")[0], "aten::eq")
    return levels, _constant(level)


def _rows_read(kept: Value) -> int | None:
    """The `n` of `kept[:n]`, if nothing else reads `kept`, so that suppression can stop there."""
    uses = kept.uses()
    if len(uses) != 1 or uses[0].user.kind() != "aten::slice":
        return None
    axis, start, end, step = (value.toIValue() for value in list(uses[0].user.inputs())[1:])
    is_head = (axis, start, step) == (0, 0, 1) and isinstance(end, int) and 0 < end < 2**31
    return end if is_head else None


def _suppress(*arguments: Any, limit: int | None = None) -> Any:
    boxes, scores, classes, threshold = as_tensors(arguments)
    return operators.shifted_nms(boxes, scores, classes, threshold, limit, shifts=True)


def _paste(masks: Tensor, boxes: Tensor, height: Any, width: Any) -> Any:
    """The trace has already given the masks their border, and grown and rounded the boxes."""
    pasted = operators.paste_masks(masks.float(), boxes.float(), *map(value_of, (height, width)), 0)
    return pasted[:, 0]


def _keypoints(maps: Tensor, boxes: Tensor, *_derived_from_those: Any) -> Any:
    points, scores = operators.keypoints(maps, boxes)
    return points.permute(0, 2, 1), scores


def _boxes() -> Tensor:
    return torch.tensor([[0, 1, 7.5, 6], [0.5, 1, 8, 6], [0, 1, 7, 6.5], [3, 2, 3.5, 9]])


def _maps(channels: int) -> Tensor:
    return torch.rand(4, channels, 5, 5, generator=torch.Generator().manual_seed(0))


def _suppress_probe() -> tuple[Any, ...]:
    return _boxes(), torch.tensor([0.2, 0.9, 0.5, 0.7]), torch.tensor([0, 0, 1, 1]), 0.5


def _paste_probe() -> tuple[Any, ...]:
    return _maps(1), _boxes().long() - 1, torch.tensor(8), torch.tensor(7)


def _keypoints_probe() -> tuple[Any, ...]:
    corners, ends = _boxes().T.split(2)
    sides = (ends - corners).clamp(min=1)
    return _maps(2), _boxes(), *sides.ceil(), *sides, *corners, torch.tensor(2)


_HEADS = "torchvision.models.detection.roi_heads"
_SCRIPTED: dict[str, tuple[Callable[..., Any], Callable[[], tuple[Any, ...]]]] = {
    "torchvision.ops.boxes._batched_nms_coordinate_trick": (_suppress, _suppress_probe),
    f"{_HEADS}._onnx_paste_masks_in_image_loop": (_paste, _paste_probe),
    f"{_HEADS}._onnx_heatmaps_to_keypoints_loop": (_keypoints, _keypoints_probe),
}
