"""Search for faster schedules of a model's kernels, and keep them in a log."""

import argparse
from pathlib import Path

from relay_frontend.cli import model_options
from relay_frontend.cli.files import calibration_files
from schedules.host import destinations

EXAMPLE = (
    '  topi-ext tune torchvision:resnet50 --input-shapes "x:[1,3,224,224]" '
    "--minutes 10 -o resnet50.jsonl"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    parser.add_argument("--trials", type=int, help="the budget, for all kernels together")
    parser.add_argument("--minutes", type=float, help="the budget, as time")
    parser.add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="the value to time a symbolic size at, such as batch=8",
    )
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="an example, as for run: your own operators are timed on the tensors that reach them",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=20,
        metavar="SECONDS",
        help="drop a candidate that takes longer to build or to time (default: 20)",
    )
    parser.add_argument("--rpc-tracker", metavar="HOST:PORT", help="measure on its servers")
    parser.add_argument("--rpc-key", metavar="KEY", help="the key that those servers were given")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw latency against trials")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="LOG",
        help="the log to append to; its trials count against the budget, so a job resumes",
    )


def main(arguments: argparse.Namespace) -> int:
    from schedules.tuning.tune import check_options, tune

    names = ("trials", "minutes", "rpc_tracker", "rpc_key", "timeout", "plot")
    options = {name: getattr(arguments, name) for name in names} | {"log_file": arguments.output}
    written = [(arguments.output, None), (arguments.plot, None)]
    destinations.check(written, [*model_options.files_read(arguments), arguments.inputs])
    check_options(**options)

    files = arguments.inputs and calibration_files.files_in(arguments.inputs)
    job = model_options.load_job(arguments)
    from relay_frontend.autotvm.task import tasks_of
    from relay_frontend.frames.joining import EXAMPLE_SIZE, signature_in

    subject = job.model.subject
    mod, params = subject.imported()
    real = files and model_options.samples_in(files, arguments, job.preprocessing, job.frames)
    sizes = dict(arguments.size)
    if job.frames and not files:
        pairs = zip(signature_in(mod).inputs[0].shape, EXAMPLE_SIZE)
        sizes = {name: size for name, size in pairs if isinstance(name, str)} | sizes
    tasks = tasks_of(mod, params, job.options, sizes, subject.example, real)
    tune(tasks, **options)
    print(f"to use it, compile with --tuning-records {arguments.output}")
    return 0


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not value.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected a size such as batch=8, not {text!r}")
    return name.strip(), int(value)
