"""One call of a model, with its outputs saved, printed or drawn, or its time measured."""

import argparse
import logging
import statistics
import timeit
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from relay_frontend.cli.files import photographs, tensor_files
from relay_frontend.cli.running.predictor import Prediction, Predictor, best_of
from relay_frontend.cli.terminal import show_progress
from relay_frontend.runtime.signature import TensorInfo
from relay_frontend.vision import drawing


def run(predictor: Predictor, path: Path | None, arguments: argparse.Namespace) -> None:
    runner = predictor.runner
    if arguments.draw:
        predictor.check_drawable()
        if not (path and tensor_files.is_photograph(path)):
            raise ValueError("--draw needs a photograph as --inputs")
        photographs.check_picture_path(arguments.draw)
        predictor.warn_of_three_classes()
    if path is None:
        inputs, photograph = [_made_up(info) for info in predictor.inputs], None
        logging.getLogger("topi_ext").warning("no --inputs, so the inputs are made up")
    else:
        inputs, photograph = predictor.read(path)
    prediction = Prediction(predictor, runner.run(inputs), photograph)

    if arguments.outputs:
        tensor_files.write_outputs(arguments.outputs, predictor.outputs, prediction.located())
    if arguments.draw:
        picture, caption = prediction.drawn(arguments.min_score)
        photographs.write_picture(arguments.draw, picture)
        print(f"wrote {arguments.draw}: {caption}")
    if arguments.print_top and not predictor.detections:
        _print_top(prediction.outputs[0], arguments.print_top, predictor.labels)
    images = prediction.detections() if arguments.print_top else []
    for number, found in enumerate(images):
        print(f"image {number}:\n" * (len(images) > 1), end="")
        best = best_of(found, count=arguments.print_top)
        _print_boxes(prediction.moved(found, best, with_masks=False), predictor.labels)
    if arguments.print_time:
        _print_time(lambda: runner.run(inputs), arguments.repeat)
    if arguments.profile:
        print(runner.profile(inputs))
    if not (arguments.draw or arguments.print_top or arguments.print_time or arguments.profile):
        for info, value in zip(predictor.outputs, prediction.outputs):
            print(TensorInfo(info.name, value.shape, info.dtype))


def _made_up(info: TensorInfo) -> np.ndarray:
    shape = [dim for dim in info.shape if isinstance(dim, int)]
    if len(shape) < len(info.shape):
        raise ValueError(f"give --inputs, since a size of {info} is known only at run time")
    # Below 1, so that a value used as an index is a valid one.
    return np.random.default_rng(0).random(shape).astype(info.dtype)


def _print_top(scores: np.ndarray, count: int, labels: Sequence[str] | None) -> None:
    if scores.ndim not in (1, 2):
        raise ValueError(
            f"--print-top needs scores of shape (images, classes), but got {scores.shape}"
        )
    rows = np.atleast_2d(scores).astype(np.float64)
    if labels is None or len(labels) != rows.shape[1]:
        labels = [""] * rows.shape[1]
    for number, row in enumerate(rows):
        if len(rows) > 1:
            print(f"image {number}:")
        best = np.argsort(-row, kind="stable")[:count]
        _print_table(["class", "score"], [[str(i), f"{row[i]:.4f}", labels[i]] for i in best])


def _print_boxes(found: Mapping[str, np.ndarray], labels: Sequence[str] | None) -> None:
    rows = [
        [f"{score:.4f}", *(f"{edge:.1f}" for edge in box), drawing.class_name(label, labels)]
        for score, box, label in zip(found["scores"], found["boxes"], found["labels"])
    ]
    _print_table(["score", "left", "top", "right", "bottom"], rows)


def _print_table(numbers: list[str], rows: list[list[str]]) -> None:
    """Each row has those numbers, and then a label."""
    from tabulate import tabulate  # here, so that a run which prints none does not wait for it

    table = [[*numbers, "label"], *rows]
    alignment = ["right"] * len(numbers)
    print(tabulate(table, tablefmt="plain", colalign=alignment, disable_numparse=True))


def _print_time(call: Callable[[], object], repeat: int) -> None:
    times = []
    for done in range(repeat):
        times.append(timeit.timeit(call, number=1) * 1e3)
        show_progress("timing", done + 1, repeat)
    print(
        f"{statistics.median(times):.3f} ms a call "
        f"(median of {repeat}; least {min(times):.3f}, most {max(times):.3f})"
    )
