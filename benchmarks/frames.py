"""The preprocessing of `--frames`, against Pillow and NumPy: `python -m benchmarks.frames`."""

import argparse
import statistics
import timeit
from collections.abc import Callable

import numpy as np
from PIL import Image
from tabulate import tabulate

from relay_frontend.build_module import build_artifact
from relay_frontend.frames.joining import alone
from relay_frontend.runtime.model import Model
from relay_frontend.vision.frames import frame_of
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.planning.options import BuildOptions

_TARGET = 3  # times as fast
_ROUNDS = 15
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_CASES = {
    "bilinear to 256, crop 224": Preprocessing(256, "bilinear", (224, 224), **_IMAGENET),
    "bicubic to 235, crop 224": Preprocessing(235, "bicubic", (224, 224), **_IMAGENET),
    "bilinear to 224x224": Preprocessing((224, 224), **_IMAGENET),
    "bilinear to 520": Preprocessing(520, **_IMAGENET),
    "grey, to 256, crop 224": Preprocessing(256, crop=(224, 224), mean=(0.5,), std=(0.5,)),
    "no resize, as for a detector": Preprocessing(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="ours; Pillow and NumPy use one")
    threads = parser.parse_args().threads
    rows = [row for name in _CASES for row in _rows(name, threads)]
    heading = ["1080p", "frame", "Pillow and NumPy, ms", "ours, ms", f"ratio (target {_TARGET})"]
    print(tabulate(rows, heading, "github", floatfmt=".2f"))


def _rows(name: str, threads: int) -> list[list[object]]:
    """Pillow starts from its own image, so it is not charged for taking in the frame."""
    steps = _CASES[name]
    model = Model(build_artifact(alone(steps, "bgr"), {}, BuildOptions.of("llvm", ())), threads)
    rows: list[list[object]] = []
    for kind, size in (("landscape", (1080, 1920)), ("portrait", (1920, 1080))):
        image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
        frame = frame_of(image, "bgr")
        np.testing.assert_array_equal(model(frame), steps.apply(image))
        theirs, ours = _in_turns(lambda x=image: steps.apply(x), lambda x=frame: model(x))
        rows.append([name, kind, theirs, ours, theirs / ours])
    return rows


def _in_turns(*calls: Callable[[], object]) -> list[float]:
    """The median of each, in milliseconds."""
    rounds = [[timeit.timeit(call, number=1) * 1e3 for call in calls] for _ in range(_ROUNDS)]
    return list(map(statistics.median, zip(*rounds)))


if __name__ == "__main__":
    main()
