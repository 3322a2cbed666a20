"""The options of every subcommand that starts from a PyTorch model."""

import argparse
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay_frontend.cli import input_shapes
from relay_frontend.cli.terminal import show_progress

if TYPE_CHECKING:
    from relay_frontend.pytorch.sources import Source
    from schedules.planning.options import BuildOptions


def add_model(parser: argparse.ArgumentParser) -> None:
    """The model, its weights and its inputs."""
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .pt2 or TorchScript file, torchvision:NAME, timm:NAME, transformers:NAME "
        "or package.module:function",
    )
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--pretrained", action="store_true", help="use the library's weights")
    weights.add_argument("--weights", type=Path, metavar="FILE", help="a state dict to load")
    parser.add_argument(
        "--input-shapes",
        metavar="SHAPES",
        help='such as "x:[1,3,224,224] rois:[?,5]"; ? is a size given at run time, and a name '
        "such as batch is one that inputs share",
    )
    parser.add_argument(
        "--input-dtypes", metavar="DTYPES", help='such as "ids:int64" (default: float32)'
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The model, and how to compile it."""
    add_model(parser)
    parser.add_argument(
        "--target",
        default="llvm",
        help='llvm for this CPU (the default), cuda, or such as "llvm -mcpu=skylake-avx512" or '
        '"cuda -arch=sm_90"',
    )
    parser.add_argument(
        "--no-winograd",
        dest="winograd",
        action="store_false",
        help="never use Winograd convolution, which is faster but rounds more",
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
    return [Path(arguments.model), arguments.weights, *logs]


def build_options(arguments: argparse.Namespace) -> "BuildOptions":
    """Make them before the model is loaded, so that a bad target or log fails at once."""
    if not importlib.util.find_spec("torch"):  # said before TVM takes seconds to load
        raise ModuleNotFoundError("No module named 'torch'", name="torch")
    from schedules.planning.options import BuildOptions

    return BuildOptions.of(
        arguments.target,
        getattr(arguments, "tuning_records", ()),
        winograd=arguments.winograd,
        dump_ir=getattr(arguments, "dump_ir", None),
    )


def load_model(
    arguments: argparse.Namespace, values_matter: bool = True
) -> tuple["Source", dict[str, Any]]:
    """The model, and the keywords that describe its inputs."""
    inputs = input_shapes.parse(arguments.input_shapes, arguments.input_dtypes)
    show_progress("loading the model", 0, 1)
    from relay_frontend.pytorch.sources import load_source

    source = load_source(
        arguments.model,
        pretrained=arguments.pretrained,
        weights=arguments.weights,
        values_matter=values_matter,
    )
    example_args, example_kwargs, dynamic_shapes = source.examples(inputs)
    return source, {
        "example_args": example_args,
        "example_kwargs": example_kwargs,
        "dynamic_shapes": dynamic_shapes,
    }
