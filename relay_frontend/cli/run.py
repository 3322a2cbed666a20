"""Run a compiled model. This needs neither PyTorch nor a C compiler."""

import argparse
import contextlib
import logging
import math
from pathlib import Path

import relay_frontend as relay
from relay_frontend.cli import onnx_files
from relay_frontend.cli.running import one_input, results_file, sources
from relay_frontend.cli.running.many_inputs import ManyInputs
from relay_frontend.cli.running.predictor import LEAST_DRAWN_SCORE, Predictor
from relay_frontend.runtime.model import Model, runner_of
from schedules.host import destinations

EXAMPLE = (
    "  topi-ext run resnet18.tvm --inputs photo.jpg --print-top 5 --print-time\n"
    "  topi-ext run resnet18.tvm --inputs photos/ --outputs results.jsonl\n"
    "  topi-ext run maskrcnn.tvm --inputs photo.jpg --draw found.png\n"
    "  topi-ext run maskrcnn.tvm --inputs street.mp4 --draw found.mp4 --outputs found.jsonl"
)
_NEED_A_RUN = ("inputs", "outputs", "draw", "print_top", "print_time", "profile")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    file = parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="a compiled model, or an .onnx file to compile first",
    )
    file.required = False  # since --inputs takes it too, if it comes right after them
    parser.set_defaults(refuse=parser.error)
    parser.add_argument(
        "-i",
        "--inputs",
        type=_path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="photographs, videos, .npy files, .npz files with an array for each input, "
        "or folders of these (default: made-up values, for timing)",
    )
    parser.add_argument(
        "-o",
        "--outputs",
        type=Path,
        metavar="FILE",
        help="a .jsonl file for a line of JSON about each input, from which a stopped run "
        "resumes; or an .npz file for one input's outputs",
    )
    parser.add_argument(
        "--print-top",
        type=_positive,
        nargs="?",
        const=5,
        metavar="N",
        help="print the first output's N highest scores, or a detector's N best boxes, "
        "with their class names; or put that many in each line of JSON",
    )
    parser.add_argument(
        "--draw",
        type=Path,
        metavar="PATH",
        help="draw detections, a segmentation or a depth map: as a picture for one photograph, "
        "as a video for one video, or else into a folder",
    )
    parser.add_argument(
        "--as-image",
        action="store_true",
        help="the model returns an image, as a denoiser or an upscaler does, and not classes; "
        "--draw writes that image",
    )
    parser.add_argument(
        "--min-score",
        type=_score,
        metavar="SCORE",
        help=f"the least score of a detection that is drawn (default: {LEAST_DRAWN_SCORE}) "
        "or put in a line of JSON (default: any)",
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
    parser.add_argument(
        "--streams",
        type=_positive,
        metavar="N",
        help="how many inputs run side by side, sharing out the threads "
        "(default: one for each thread, up to 8)",
    )


def main(arguments: argparse.Namespace) -> int:
    given = arguments.inputs or []
    if arguments.file is None:
        if len(given) < 2:
            arguments.refuse("the following arguments are required: FILE")
        arguments.file = given.pop()
    model_files = [arguments.file, *onnx_files.weight_files(arguments.file)]
    if _is_many(arguments):
        many = ManyInputs(arguments, model_files)
        return many.run(Predictor(runner_of(_loaded(arguments, many.streams)), arguments.as_image))

    written = [(arguments.outputs, destinations.ARRAYS), (arguments.draw, destinations.PICTURE)]
    destinations.check(written, (*model_files, *given))
    model = _loaded(arguments)
    if arguments.print_precision:
        print(model.precision)
        if not any(getattr(arguments, name) for name in _NEED_A_RUN):
            return 0
    predictor = Predictor(runner_of(model), arguments.as_image)
    one_input.run(predictor, given[0] if given else None, arguments)
    return 0


def _is_many(arguments: argparse.Namespace) -> bool:
    """A script's pattern may match one file, so the names of its outputs count too."""
    given = arguments.inputs or []
    return (
        len(given) > 1
        or any(path.is_dir() or sources.is_video(path) for path in given)
        or sources.suffix_of(arguments.outputs or "") in results_file.SUFFIXES
        or bool(given and arguments.draw and arguments.draw.is_dir())
    )


def _loaded(arguments: argparse.Namespace, streams: int = 1) -> Model:
    if onnx_files.is_onnx(arguments.file):
        artifact = runner_of(relay.compile(arguments.file)).artifact
        model = Model(artifact, arguments.threads, streams=streams)
    else:
        model = relay.load(arguments.file, threads=arguments.threads, streams=streams)
    artifact = runner_of(model).artifact
    if artifact.random_weights:
        logging.getLogger("topi_ext").warning(
            "%s has random weights, so its outputs mean nothing; "
            "compile it with --pretrained or --weights FILE",
            arguments.file,
        )
    if artifact.precision and not arguments.print_precision:
        logging.getLogger("topi_ext").info(artifact.precision.summary())
    return model


def _path(text: str) -> Path:
    if not text:  # as from a variable that is not set. To `Path`, it is the current folder.
        raise argparse.ArgumentTypeError("expected a file or a folder, got an empty name")
    return Path(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _score(text: str) -> float:
    with contextlib.suppress(ValueError):
        if not math.isnan(score := float(text)):
            return score
    raise argparse.ArgumentTypeError(f"expected a number such as 0.5, got {text!r}")
