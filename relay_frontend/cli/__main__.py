"""The command as a process of its own."""

import sys

from relay_frontend.cli import main
from relay_frontend.cli.running.heap import keep_freed_memory
from relay_frontend.cli.terminal import outliving_its_reader


def console() -> None:
    if sys.argv[1:2] == ["run"]:
        # tvm_ffi imports torch wherever it is installed, which takes longer than the whole run.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
        keep_freed_memory()
    sys.stdout, sys.stderr = map(outliving_its_reader, (sys.stdout, sys.stderr))
    sys.exit(main())


if __name__ == "__main__":
    console()
