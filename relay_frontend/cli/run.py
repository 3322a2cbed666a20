"""Run a compiled model. This needs neither PyTorch nor a C compiler."""

import argparse
import contextlib
import logging
import math
import statistics
import timeit
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

import relay_frontend as relay
from relay_frontend.cli import onnx_files
from relay_frontend.cli.files import photographs, tensor_files
from relay_frontend.cli.files.photographs import Photograph
from relay_frontend.cli.terminal import show_progress
from relay_frontend.runtime.detection_outputs import detection_outputs
from relay_frontend.runtime.model import Model, runner_of
from relay_frontend.runtime.signature import TensorInfo
from relay_frontend.vision import drawing
from schedules.host import destinations

EXAMPLE = (
    "  topi-ext run resnet18.tvm --inputs photo.jpg --print-top 5 --print-time\n"
    "  topi-ext run maskrcnn.tvm --inputs photo.jpg --draw found.png"
)
_NEED_A_RUN = ("inputs", "outputs", "draw", "print_top", "print_time", "profile")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="a compiled model, or an .onnx file to compile first",
    )
    parser.add_argument(
        "-i",
        "--inputs",
        type=Path,
        metavar="FILE",
        help="an .npz file with an array for each input, an .npy file or a photograph "
        "(default: made-up values, for timing)",
    )
    parser.add_argument("-o", "--outputs", type=Path, metavar="FILE.npz", help="save the outputs")
    parser.add_argument(
        "--print-top",
        type=_positive,
        nargs="?",
        const=5,
        metavar="N",
        help="print the first output's N highest scores, or a detector's N best boxes, "
        "with their class names",
    )
    parser.add_argument(
        "--draw", type=Path, metavar="FILE.png", help="draw a detector's results on the photograph"
    )
    parser.add_argument(
        "--min-score",
        type=_score,
        default=0.5,
        metavar="SCORE",
        help="the least score that --draw shows (default: 0.5)",
    )
    parser.add_argument("--print-time", action="store_true", help="print how long a call takes")
    parser.add_argument(
        "--repeat", type=_positive, default=20, metavar="N", help="calls to time (default: 20)"
    )
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    parser.add_argument(
        "--print-precision",
        action="store_true",
        help="print each layer's arithmetic and the measured error; alone, it runs nothing",
    )
    parser.add_argument(
        "--threads", type=_positive, metavar="N", help="(default: every core that it may use)"
    )


def main(arguments: argparse.Namespace) -> int:
    written = [(arguments.outputs, destinations.ARRAYS), (arguments.draw, destinations.PICTURE)]
    destinations.check(
        written, (arguments.file, arguments.inputs, *onnx_files.weight_files(arguments.file))
    )
    if onnx_files.is_onnx(arguments.file):
        model = Model(runner_of(relay.compile(arguments.file)).artifact, arguments.threads)
    else:
        model = relay.load(arguments.file, threads=arguments.threads)
    runner = runner_of(model)
    if runner.artifact.random_weights:
        logging.getLogger("topi_ext").warning(
            "%s has random weights, so its outputs mean nothing; "
            "compile it with --pretrained or --weights FILE",
            arguments.file,
        )
    if arguments.print_precision:
        print(model.precision)
        if not any(getattr(arguments, name) for name in _NEED_A_RUN):
            return 0
    elif runner.artifact.precision:
        logging.getLogger("topi_ext").info(runner.artifact.precision.summary())
    labels = runner.artifact.labels
    tree = runner.artifact.signature.output_structure
    detections = detection_outputs(tree, [info.shape for info in model.outputs])
    if arguments.draw:
        _check_drawing(arguments, model, bool(detections))
    inputs, photograph = _inputs(arguments.inputs, model, bool(detections))
    outputs = runner.run(inputs)

    def found(places: Mapping[str, int], chosen: slice | np.ndarray) -> dict[str, np.ndarray]:
        tensors = {key: outputs[place][chosen] for key, place in places.items()}
        return photograph.located(tensors) if photograph else tensors

    if arguments.outputs:
        saved = list(outputs)
        for places in detections:
            for key, value in found(places, slice(None)).items():
                saved[places[key]] = value
        tensor_files.write_outputs(arguments.outputs, model.outputs, saved)
    if arguments.draw and photograph:
        shown = outputs[detections[0]["scores"]] >= arguments.min_score
        picture = drawing.draw(photograph.image, found(detections[0], shown), labels)
        photographs.write_picture(arguments.draw, picture)
        print(
            f"wrote {arguments.draw}: {shown.sum()} of {len(shown)} detections "
            f"score at least {arguments.min_score:g}"
        )
    if arguments.print_top and not detections:
        _print_top(outputs[0], arguments.print_top, labels)
    for number, places in enumerate(detections if arguments.print_top else ()):
        best = np.argsort(-outputs[places["scores"]], kind="stable")[: arguments.print_top]
        print(f"image {number}:\n" * (len(detections) > 1), end="")
        _print_boxes(found(places, best), labels)
    if arguments.print_time:
        _print_time(lambda: runner.run(inputs), arguments.repeat)
    if arguments.profile:
        print(runner.profile(inputs))
    if not (arguments.draw or arguments.print_top or arguments.print_time or arguments.profile):
        for info, value in zip(model.outputs, outputs):
            print(TensorInfo(info.name, value.shape, info.dtype))
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _score(text: str) -> float:
    with contextlib.suppress(ValueError):
        if not math.isnan(score := float(text)):
            return score
    raise argparse.ArgumentTypeError(f"expected a number such as 0.5, got {text!r}")


def _check_drawing(arguments: argparse.Namespace, model: Model, is_detector: bool) -> None:
    if not is_detector:
        raise ValueError(
            "--draw needs a model that returns a dict of boxes (N, 4), labels (N,) and "
            f"scores (N,), but this one returns {', '.join(map(str, model.outputs))}"
        )
    if not (arguments.inputs and tensor_files.is_photograph(arguments.inputs)):
        raise ValueError("--draw needs a photograph as --inputs")
    photographs.check_picture_path(arguments.draw)


def _inputs(
    path: Path | None, model: Model, is_detector: bool
) -> tuple[list[np.ndarray], Photograph | None]:
    if path is None:
        made_up = [_made_up(info) for info in model.inputs]
        logging.getLogger("topi_ext").warning("no --inputs, so the inputs are made up")
        return made_up, None
    tensor_files.check_count(path, model.inputs)
    if not tensor_files.is_photograph(path):
        return tensor_files.read_inputs(path, model.inputs), None
    artifact = runner_of(model).artifact
    photograph = Photograph.read(
        path, model.inputs[0], artifact.preprocessing, is_detector, artifact.frames
    )
    return [photograph.pixels], photograph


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
