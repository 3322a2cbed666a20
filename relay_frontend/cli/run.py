"""Run a compiled model. This needs neither PyTorch nor a C compiler."""

import argparse
import logging
import statistics
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import relay_frontend as relay

from ..runtime.signature import TensorInfo
from . import tensor_files
from .terminal import show_progress

EXAMPLE = "  topi-ext run resnet18.tvm --inputs photo.jpg --print-top 5 --print-time"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a compiled model")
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
        help="print the first output's N highest scores, with their class names",
    )
    parser.add_argument("--print-time", action="store_true", help="print how long a call takes")
    parser.add_argument(
        "--repeat", type=_positive, default=20, metavar="N", help="calls to time (default: 20)"
    )
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    parser.add_argument(
        "--threads", type=_positive, metavar="N", help="(default: every core that it may use)"
    )


def main(arguments: argparse.Namespace) -> int:
    model = relay.load(arguments.file, threads=arguments.threads)
    if arguments.inputs:
        preprocessing = model._artifact.preprocessing
        inputs = tensor_files.read_inputs(arguments.inputs, model.inputs, preprocessing)
    else:
        inputs = [_made_up(info) for info in model.inputs]
        logging.getLogger("topi_ext").warning("no --inputs, so the inputs are made up")
    outputs = model._call_flat(inputs)

    if arguments.outputs:
        tensor_files.write_outputs(arguments.outputs, model.outputs, outputs)
    if arguments.print_top:
        _print_top(outputs[0], arguments.print_top, model._artifact.labels)
    if arguments.print_time:
        _print_time(lambda: model._call_flat(inputs), arguments.repeat)
    if arguments.profile:
        print(model._profile_flat(inputs))
    if not (arguments.print_top or arguments.print_time or arguments.profile):
        for info, value in zip(model.outputs, outputs):
            print(TensorInfo(info.name, value.shape, info.dtype))
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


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
        print(f"image {number}:\n" * (len(rows) > 1) + "class      score  label")
        for index in np.argsort(-row, kind="stable")[:count]:
            print(f"{index:5} {row[index]:10.4f}  {labels[index]}".rstrip())


def _print_time(call: Callable[[], object], repeat: int) -> None:
    times = []
    for done in range(repeat):
        times.append(timeit.timeit(call, number=1) * 1e3)
        show_progress("timing", done + 1, repeat)
    print(
        f"{statistics.median(times):.3f} ms a call "
        f"(median of {repeat}; least {min(times):.3f}, most {max(times):.3f})"
    )
