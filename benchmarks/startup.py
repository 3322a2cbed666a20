"""The cost of compiling a model, and of a first answer from its file, each in a new process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from .engines import peak_megabytes

_MODEL = "resnet50"
_LIMIT = 1e-4


def measure(batch: int, threads: int, options: dict[str, Any]) -> bool:
    """Print both costs. The first answer must be right."""
    with tempfile.TemporaryDirectory() as folder:
        built, _ = _in_new_process("compile", folder, batch, options)
        loaded, seconds = _in_new_process("answer", folder, threads)
        size = Path(folder, "model.tvm").stat().st_size / 1e6
    if not loaded["error"] <= _LIMIT:
        print(f"  WRONG: off by {loaded['error']:.1e} of the output's scale")
        return False
    print(
        f"  compiling {_MODEL}: {built['seconds']:.1f} s, peak {built['megabytes'] / 1e3:.2f} GB "
        "(targets 15 s, 3 GB)"
    )
    print(
        f"  a new process without torch, to its first answer: {seconds:.2f} s, peak "
        f"{loaded['megabytes']:.0f} MB with a file of {size:.0f} MB "
        "(targets 1.5 s, weights + 150 MB)"
    )
    return True


def _in_new_process(*job: Any) -> tuple[dict[str, float], float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", __name__, json.dumps(job)]
    finished = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return json.loads(finished.stdout), time.perf_counter() - start


def _compile(folder: str, batch: int, options: dict[str, Any]) -> dict[str, float]:
    import numpy as np

    import relay_frontend as relay

    from . import cases

    case = cases.load(_MODEL, batch)
    start = time.perf_counter()
    relay.compile(case.module, case.args, **options).save(Path(folder, "model.tvm"))
    seconds = time.perf_counter() - start
    np.savez(Path(folder, "check"), x=case.args[0], y=case.module(*case.args).detach())
    return {"seconds": seconds}


def _answer(folder: str, threads: int) -> dict[str, float]:
    sys.modules["torch"] = None  # type: ignore[assignment]  # as if it were not installed
    import numpy as np

    import relay_frontend as relay

    check = np.load(Path(folder, "check.npz"))
    output = relay.load(Path(folder, "model.tvm"), threads=threads)(check["x"])
    return {"error": float(abs(output - check["y"]).max() / abs(check["y"]).max())}


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    figures = _compile(*arguments) if name == "compile" else _answer(*arguments)
    print(json.dumps({**figures, "megabytes": peak_megabytes()}))
