"""Detections, segmentations and depth maps, drawn on a photograph."""

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from relay_frontend.vision.maps import Map
from relay_frontend.vision.preprocessing import Preprocessing

MASK_THRESHOLD = 0.5  # a mask holds probabilities
_VISIBLE = 0.5  # torchvision's keypoints have 0 or 1 for this, and YOLO's a probability
_MASK_OPACITY = 110  # of 255, so that the object shows through
_LINES_PER_SIDE = 400  # a line's width follows the picture's size
_LINES_PER_LETTER = 6
_GOLDEN_ANGLE = 0.381966  # of a circle, between hues: it keeps any few neighbours far apart
_MOST_IN_LEGEND = 12
# From the least value to the greatest. Each is lighter than the last, so it reads in grey too.
_RAMP = [(10, 5, 40), (90, 25, 125), (200, 60, 95), (250, 150, 45), (255, 250, 190)]


def draw(
    photograph: Image.Image, found: Mapping[str, np.ndarray], class_names: Sequence[str] | None
) -> Image.Image:
    """An RGB copy of `photograph` with all of `found`, which is in its pixels, drawn on it."""
    picture = photograph.convert("RGB")
    pen = ImageDraw.Draw(picture)
    line = _line_width(picture)
    font = ImageFont.load_default(_LINES_PER_LETTER * line)
    # The best come last, and so lie on top.
    order = [i for i in np.argsort(found["scores"]) if np.isfinite(found["boxes"][i]).all()]
    # One for each object and not each class, so that neighbours of one class stay apart.
    colours = {i: _colour(rank) for rank, i in enumerate(reversed(order))}
    corners = np.nan_to_num(found["boxes"]).reshape(-1, 2, 2).clip(0, np.array(picture.size) - 1)
    boxes = np.sort(corners, axis=1).reshape(-1, 4).round().astype(int).tolist()

    for i in order if "masks" in found else ():
        inside = found["masks"][i].reshape(picture.height, picture.width) > MASK_THRESHOLD
        picture.paste(colours[i], mask=Image.fromarray(inside * np.uint8(_MASK_OPACITY)))
    for i in order:
        pen.rectangle(boxes[i], outline=colours[i], width=line)
        for x, y, *visible in found["keypoints"][i].tolist() if "keypoints" in found else ():
            is_visible = all(seen >= _VISIBLE for seen in visible)
            if is_visible and 0 <= x <= picture.width and 0 <= y <= picture.height:
                r = 2 * line
                pen.ellipse((x - r, y - r, x + r, y + r), fill=colours[i], outline="black")
    for i in order:
        text = f"{class_name(found['labels'][i], class_names)}: {found['scores'][i]:.2f}"
        _, _, width, height = pen.textbbox((line, 0), text, font)
        left = max(0, min(boxes[i][0], picture.width - width - line))
        top = max(0, boxes[i][1] - height - line)
        pen.rectangle((left, top, left + width + line, top + height + line), fill=colours[i])
        pen.text((left + line, top), text, fill="black", font=font)
    return picture


def draw_map(
    photograph: Image.Image,
    found: Map,
    region: tuple[float, float, float, float],
    class_names: Sequence[str] | None,
) -> Image.Image:
    """An RGB copy of `photograph`, with the map laid over its `region`."""
    picture = photograph.convert("RGB")
    names = found.names_among(class_names)
    if found.holds_classes:
        layer, resampling = _tinted(found.values, names), Image.Resampling.NEAREST
    else:
        layer, resampling = _shaded(found.values), Image.Resampling.BILINEAR
    # A crop that was padded reaches beyond the photograph.
    origin, end = np.reshape(region, (2, 2))
    corners = np.clip([origin, end], 0, picture.size).round()
    part = ((corners - origin) / (end - origin) * layer.size).clip(0, layer.size)
    (left, top), (right, bottom) = corners.astype(int).tolist()
    if right > left and bottom > top:
        layer = layer.resize((right - left, bottom - top), resampling, tuple(part.ravel().tolist()))
        picture.paste(layer, (left, top), mask=layer)
    if found.holds_classes:
        present = [label for label, _ in found.shares() if not _is_background(label, names)]
        _draw_legend(picture, present[:_MOST_IN_LEGEND], names)
    return picture


def as_picture(output: np.ndarray, steps: Preprocessing | None) -> Image.Image:
    """([1,] 1 or 3, height, width) as RGB. Floats are on the scale that `steps` gave the input."""
    planes = output.reshape(output.shape[-3:])
    if planes.dtype.kind in "iu":
        levels = planes.transpose(1, 2, 0)
    else:
        levels = np.nan_to_num((steps or Preprocessing()).levels(planes)).round()
    levels = levels.astype(np.float32).clip(0, 255).astype(np.uint8)
    return Image.fromarray(np.broadcast_to(levels, (*planes.shape[1:], 3)))


def class_name(label: int, class_names: Sequence[str] | None) -> str:
    if class_names and 0 <= label < len(class_names):
        return class_names[int(label)]
    return f"class {label}"


def _tinted(classes: np.ndarray, names: Sequence[str] | None) -> Image.Image:
    present = np.unique(classes)
    colours = [
        (*_colour(label), 0 if _is_background(label, names) else _MASK_OPACITY)
        for label in map(int, present)
    ]
    return Image.fromarray(np.array(colours, np.uint8)[np.searchsorted(present, classes)])


def _shaded(values: np.ndarray) -> Image.Image:
    """What is not finite stays clear."""
    is_finite = np.isfinite(values)
    known = values[is_finite].astype(np.float64)
    levels = np.zeros(values.shape, np.uint8)
    if known.size and known.max() > known.min():
        levels[is_finite] = ((known - known.min()) / np.ptp(known) * 255).round()
    stops = np.linspace(0, 255, len(_RAMP))
    table = np.stack([np.interp(range(256), stops, channel) for channel in zip(*_RAMP)], axis=1)
    return Image.fromarray(np.dstack([table.astype(np.uint8)[levels], is_finite * np.uint8(255)]))


def _is_background(label: int, names: Sequence[str] | None) -> bool:
    return class_name(label, names).strip("_").lower() == "background" if names else label == 0


def _draw_legend(picture: Image.Image, labels: Sequence[int], names: Sequence[str] | None) -> None:
    pen = ImageDraw.Draw(picture)
    line = _line_width(picture)
    font = ImageFont.load_default(_LINES_PER_LETTER * line)
    height = (_LINES_PER_LETTER + 2) * line
    for row, label in enumerate(labels[: picture.height // 2 // height]):
        text = class_name(label, names)
        right = pen.textlength(text, font) + 2 * line
        pen.rectangle((0, row * height, right, (row + 1) * height - 1), fill=_colour(label))
        pen.text((line, row * height), text, fill="black", font=font)


def _line_width(picture: Image.Image) -> int:
    return max(2, round(max(picture.size) / _LINES_PER_SIDE))


def _colour(rank: int) -> tuple[int, ...]:
    hue = rank * _GOLDEN_ANGLE % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, s=0.6, v=1))
