"""The command as a process of its own."""

import io
import sys

from . import main


def console() -> None:
    if sys.argv[1:2] == ["run"]:
        # tvm_ffi imports torch wherever it is installed, which takes longer than the whole run.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack the script of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main())


if __name__ == "__main__":
    console()
