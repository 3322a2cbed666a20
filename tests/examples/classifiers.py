"""A tiny saved classifier, photographs for it, and what `topi-ext run` says of them."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from relay_frontend import cli

EXAMPLES = Path(__file__).parents[2] / "examples"
LABELS = [f"class n° {number}" for number in range(12)]
SIDE = 16
PREPROCESSING = dict(resize=19, crop=SIDE, mean=[0.4, 0.5, 0.6], std=[0.2, 0.3, 0.25])


def network():
    """Every pixel has weights of its own, so a crop that is one pixel off shows."""
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * SIDE**2, len(LABELS)))


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli.main([*map(str, arguments), "--traceback"]) == 0
    return printed.getvalue()


def saved_classifier(folder, **changes):
    (labels := folder / "labels.txt").write_text("\n".join(LABELS), encoding="utf-8")
    (settings := folder / "preprocessing.json").write_text(json.dumps(PREPROCESSING | changes))
    path = folder / "classifier.tvm"
    options = ["--input-shapes", f"x:[1,3,{SIDE},{SIDE}]", "--labels", labels, "-o", path]
    command("compile", f"{__name__}:network", *options, "--preprocess", settings)
    return path


def photograph(path, width, height):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(path, subsampling=0)
    return path


def ranking(lines):
    """The classes, scores and labels in a printed table."""
    classes, scores, labels = zip(*(line.strip().split(maxsplit=2) for line in lines))
    return list(map(int, classes)), list(map(float, scores)), list(labels)


def scores_by_the_command(model, image):
    """By class, the best first."""
    table = command("run", model, "--inputs", image, "--print-top", len(LABELS))
    classes, scores, _ = ranking(table.splitlines()[1:])
    return dict(zip(classes, scores))
