"""The options of every subcommand that starts from a PyTorch or ONNX model."""

import argparse
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from relay_frontend.cli import input_shapes, onnx_files
from relay_frontend.cli.files import calibration_files, settings_files
from relay_frontend.cli.terminal import show_progress
from relay_frontend.runtime.signature import Signature, TensorInfo
from relay_frontend.vision.frames import ORDERS
from relay_frontend.vision.preprocessing import Preprocessing

if TYPE_CHECKING:
    from relay_frontend.accuracy.samples import SampleFiles
    from relay_frontend.api import Subject
    from schedules.planning.options import BuildOptions


@dataclass(frozen=True)
class Loaded:
    """A model, with what its origin says of its inputs and classes."""

    subject: "Subject"
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] | None = None
    random_weights: bool = False
    frames: str | None = None  # the order of colours, if it takes frames


@dataclass(frozen=True)
class Job:
    """A model, and how to build it."""

    model: Loaded
    options: "BuildOptions"
    preprocessing: Preprocessing | None
    frames: str | None


def add_model(parser: argparse.ArgumentParser) -> None:
    """The model, its weights and its inputs."""
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="an .onnx, .pt2 or TorchScript file, torchvision:NAME, timm:NAME, transformers:NAME, "
        "ultralytics:FILE or package.module:function",
    )
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--pretrained", action="store_true", help="use the library's weights")
    weights.add_argument(
        "--weights",
        type=Path,
        metavar="FILE[:KEY]",
        help="a state dict, a training checkpoint or a folder of shards; KEY chooses among its "
        "sets of weights, as in last.pth:state_dict_ema",
    )
    parser.add_argument(
        "--input-shapes",
        metavar="SHAPES",
        help='such as "x:[1,3,224,224] rois:[?,5]"; ? is a size given at run time, and a name '
        "such as batch is one that inputs share",
    )
    parser.add_argument(
        "--input-dtypes", metavar="DTYPES", help='such as "ids:int64" (default: float32)'
    )
    parser.add_argument(
        "--frames",
        choices=ORDERS,
        help="build the preprocessing into the model, which then takes a uint8 (height, width, 3) "
        "frame of any size, with its colours in this order",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The model, and how to compile it."""
    add_model(parser)
    parser.add_argument(
        "--target",
        action="append",
        help='llvm for this CPU (the default), cuda, or such as "llvm -mcpu=skylake-avx512" or '
        '"cuda -arch=sm_90"; may be repeated, to put code for several GPUs in one file',
    )
    parser.add_argument(
        "--no-winograd",
        dest="winograd",
        action="store_false",
        help="never use Winograd convolution, which is faster but rounds more",
    )
    parser.add_argument(
        "--precision",
        action="append",
        metavar="[LAYER=]WORD",
        help="how much a layer may round: float32 (the default), high, float16, bfloat16 or int8; "
        "may be repeated, as in --precision int8 --precision head=float32",
    )
    parser.add_argument(
        "--calibrate",
        type=Path,
        metavar="FOLDER|FILE.npz",
        help="typical inputs, such as 100 photographs: int8 needs them, and errors are measured "
        "on them",
    )
    parser.add_argument(
        "--max-error",
        type=float,
        metavar="E",
        help="widen layers until the outputs' error is within this; inf widens none "
        "(default: by the precision)",
    )
    parser.add_argument(
        "--preprocess",
        type=Path,
        metavar="FILE.json",
        help="how a photograph becomes the input (default: as the model's library does it)",
    )


def add_tuning_records(parser: argparse.ArgumentParser) -> None:
    records = parser.add_mutually_exclusive_group()
    records.add_argument(
        "--tuning-records",
        type=Path,
        action="append",
        metavar="LOG",
        help="a log from `topi-ext tune`; may be repeated (default: the shipped logs)",
    )
    records.add_argument(
        "--no-tuning-records",
        dest="tuning_records",
        action="store_const",
        const=(),
        help="use the default schedules, even where a shipped log matches",
    )


def files_read(arguments: argparse.Namespace) -> list[Path | None]:
    logs = getattr(arguments, "tuning_records", None) or ()
    return [
        Path(arguments.model),
        arguments.weights,
        arguments.preprocess,
        arguments.calibrate,
        *logs,
        *onnx_files.weight_files(arguments.model),
    ]


def load_job(arguments: argparse.Namespace) -> Job:
    """A bad target, log or file fails at once, before the model is loaded."""
    own_steps = arguments.preprocess and settings_files.read_preprocessing(arguments.preprocess)
    files = arguments.calibrate and calibration_files.files_in(arguments.calibrate)
    options = _build_options(arguments, files)
    model = load_model(arguments, own_steps=own_steps)
    preprocessing = own_steps or model.preprocessing
    if files:
        request = replace(
            options.precision, calibration=samples_in(files, arguments, preprocessing, model.frames)
        )
        options = replace(options, precision=request)
    return Job(model, options, preprocessing, model.frames)


def samples_in(
    files: list[Path],
    arguments: argparse.Namespace,
    preprocessing: Preprocessing | None,
    frames: str | None,
) -> "SampleFiles":
    from relay_frontend.accuracy.samples import SampleFiles

    def read(signature: Signature) -> Iterator[calibration_files.Sample]:
        named = with_typed_names(signature, arguments)
        return calibration_files.samples_in(files, named, preprocessing, frames)

    return SampleFiles(read)


def with_typed_names(signature: Signature, arguments: argparse.Namespace) -> Signature:
    typed = input_shapes.parse(arguments.input_shapes, arguments.input_dtypes)
    is_renamed = typed and not (arguments.frames or onnx_files.is_onnx(arguments.model))
    return signature.renamed([info.name for info in typed or ()]) if is_renamed else signature


def _build_options(arguments: argparse.Namespace, calibration: list[Path] | None) -> "BuildOptions":
    needed = "onnx" if onnx_files.is_onnx(arguments.model) else "torch"
    if not importlib.util.find_spec(needed):  # said before TVM takes seconds to load
        raise ModuleNotFoundError(f"No module named {needed!r}", name=needed)
    from schedules.planning.options import BuildOptions

    entries = (text.rpartition("=") for text in arguments.precision or ())
    precision = {layer: word for layer, _, word in entries}
    if "int8" in precision.values() and not calibration:
        raise ValueError("int8 needs --calibrate: a folder of typical photographs, or an .npz file")
    return BuildOptions.of(
        arguments.target or "llvm",
        getattr(arguments, "tuning_records", ()),
        winograd=arguments.winograd,
        dump_ir=getattr(arguments, "dump_ir", None),
        precision=precision,
        calibration=calibration,
        max_error=arguments.max_error,
    )


def load_model(
    arguments: argparse.Namespace,
    values_matter: bool = True,
    own_steps: Preprocessing | None = None,
) -> Loaded:
    inputs = input_shapes.parse(arguments.input_shapes, arguments.input_dtypes)
    show_progress("loading the model", 0, 1)
    if onnx_files.is_onnx(arguments.model):
        if arguments.pretrained or arguments.weights:
            raise ValueError(
                "an ONNX file has its own weights: leave out --pretrained and --weights"
            )
        typed = input_shapes.named_dtypes(arguments.input_dtypes)
        model = onnx_files.subject_in(arguments.model, inputs or (), typed)
        if not arguments.frames:
            return Loaded(model)
        model = replace(model, inputs=_settled(model.inputs, own_steps))
        return _framed(Loaded(model), own_steps, arguments.frames)
    from relay_frontend.pytorch.sources import load_source
    from relay_frontend.pytorch.subject import TorchSubject

    source = load_source(
        arguments.model,
        pretrained=arguments.pretrained,
        weights=arguments.weights,
        values_matter=values_matter,
        frames=arguments.frames,
    )
    if source.frames and own_steps:
        raise ValueError(f"{arguments.model} has its own preprocessing: leave out --preprocess")
    steps = own_steps or source.preprocessing
    if is_framed := arguments.frames and not source.frames:
        inputs = inputs or (source.image_inputs() if steps else None)
        inputs = inputs and _settled(inputs, steps)
    subject = TorchSubject(source.module, *source.examples(inputs))
    loaded = Loaded(subject, steps, source.labels, source.random_weights, source.frames)
    return _framed(loaded, steps, arguments.frames) if is_framed else loaded


def _settled(inputs: list[TensorInfo], steps: Preprocessing | None) -> list[TensorInfo]:
    from relay_frontend.frames.joining import settled

    return [settled(info, steps) for info in inputs]


def _framed(model: Loaded, steps: Preprocessing | None, order: str) -> Loaded:
    from relay_frontend.frames.subject import FramedSubject

    return replace(model, subject=FramedSubject(model.subject, steps, order), frames=order)
