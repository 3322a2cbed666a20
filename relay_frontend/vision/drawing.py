"""Boxes, labels, scores, masks and keypoints, drawn on a photograph."""

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_MASK_THRESHOLD = 0.5  # a mask holds probabilities
_VISIBLE = 0.5  # torchvision's keypoints have 0 or 1 for this, and YOLO's a probability
_MASK_OPACITY = 110  # of 255, so that the object shows through
_LINES_PER_SIDE = 400  # a line's width follows the picture's size
_LINES_PER_LETTER = 6
_GOLDEN_ANGLE = 0.381966  # of a circle, between hues: it keeps any few neighbours far apart


def draw(
    photograph: Image.Image, found: Mapping[str, np.ndarray], class_names: Sequence[str] | None
) -> Image.Image:
    """An RGB copy of `photograph` with all of `found`, which is in its pixels, drawn on it."""
    picture = photograph.convert("RGB")
    pen = ImageDraw.Draw(picture)
    line = max(2, round(max(picture.size) / _LINES_PER_SIDE))
    font = ImageFont.load_default(_LINES_PER_LETTER * line)
    # The best come last, and so lie on top.
    order = [i for i in np.argsort(found["scores"]) if np.isfinite(found["boxes"][i]).all()]
    colours = {i: _colour(rank) for rank, i in enumerate(reversed(order))}
    corners = np.nan_to_num(found["boxes"]).reshape(-1, 2, 2).clip(0, np.array(picture.size) - 1)
    boxes = np.sort(corners, axis=1).reshape(-1, 4).round().astype(int).tolist()

    for i in order if "masks" in found else ():
        inside = found["masks"][i].reshape(picture.height, picture.width) > _MASK_THRESHOLD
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


def class_name(label: int, class_names: Sequence[str] | None) -> str:
    if class_names and 0 <= label < len(class_names):
        return class_names[int(label)]
    return f"class {label}"


def _colour(rank: int) -> tuple[int, ...]:
    """One for each object and not each class, so that neighbours of one class stay apart."""
    hue = rank * _GOLDEN_ANGLE % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, s=0.6, v=1))
