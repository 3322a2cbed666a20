"""The `topi-ext` command. Each subcommand is a module with `EXAMPLE`, `add_arguments` and `main`.

They import what they need only when they run, so `--help` is quick and `run` needs no PyTorch.
"""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence
from typing import NoReturn

from relay_frontend.cli import compile, include_dir, inspect, log, run, summary, tune, verify
from relay_frontend.cli.files import wrong_files
from relay_frontend.cli.terminal import one_line, reporting
from relay_frontend.extras import naming_extras

_SUBCOMMANDS = {
    "compile": compile,
    "run": run,
    "inspect": inspect,
    "tune": tune,
    "log": log,
    "verify": verify,
    "summary": summary,
    "include-dir": include_dir,
}
_INTERRUPTED = 130  # as shells report SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    arguments = _parser().parse_args(argv)
    try:
        with reporting(), naming_extras():
            wrong_files.check(arguments, argv)
            return _SUBCOMMANDS[arguments.subcommand].main(arguments)
    except KeyboardInterrupt:
        print("topi-ext: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"topi-ext: error: {one_line(_explain(error))}", file=sys.stderr)
        return 1


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | TypeError | OSError | MemoryError | ModuleNotFoundError):
        return str(error)
    return f"{type(error).__name__}: {error}"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {one_line(message)}; see --help\n")


class _Version(argparse.Action):
    """Looked up only when asked for, since a checkout that is not installed has none."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(", ".join(f"{n} {importlib.metadata.version(n)}" for n in ("topi-ext", "apache-tvm")))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="topi-ext",
        description="Compile a PyTorch or ONNX model into one fast file, and run it.",
        epilog="example:\n" + "\n".join(module.EXAMPLE for module in (compile, run)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the release and exit")
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, module in _SUBCOMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"example:\n{module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.add_argument("--traceback", action="store_true", help="show an error in full")
    return parser
