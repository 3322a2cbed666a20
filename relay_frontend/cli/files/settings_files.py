"""The small files that `--preprocess` and `--labels` name."""

import re
from pathlib import Path

from relay_frontend.vision.preprocessing import Preprocessing

_LARGEST_FILE = 4 << 20  # bytes of labels or settings, which then fit a model's metadata


def read_preprocessing(path: Path) -> Preprocessing:
    contents = _read_small_file(path)
    try:
        return Preprocessing.from_json(contents)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_labels(path: Path) -> tuple[str, ...]:
    try:
        text = _read_small_file(path).decode("utf-8-sig").rstrip()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: save the labels as UTF-8 ({error})") from None
    if not text:
        raise ValueError(f"{path} is empty; give one class a line")
    labels = tuple(" ".join(line.split()) for line in re.split(r"\r\n?|\n", text))
    for number, label in enumerate(labels, 1):
        if not label:
            raise ValueError(f"{path}: line {number} is empty; give one class a line")
        if re.search(r"[\0-\x1f\x7f-\x9f]", label):
            raise ValueError(
                f"{path}: line {number} has a control character, in {label!r:.60}; "
                "save the labels as plain text in UTF-8"
            )
    return labels


def _read_small_file(path: Path) -> bytes:
    with open(path, "rb") as file:
        contents = file.read(_LARGEST_FILE + 1)
    if len(contents) > _LARGEST_FILE:
        raise ValueError(f"{path} is too large: it may have {_LARGEST_FILE:,} bytes")
    return contents
