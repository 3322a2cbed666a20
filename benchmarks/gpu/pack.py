"""Pack the kit: `python -m benchmarks.gpu.pack -o kit.tar.gz`. It needs nvcc and pip's index."""

import argparse
import importlib.metadata
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from schedules.host.native.building import built

from . import building
from .cases import CASES

_ROOT = Path(__file__).parents[2]
# What the runtime imports, and a machine with PyTorch may lack.
_PACKAGES = ("apache-tvm-ffi", "lazy-loader", "ml-dtypes", "msgspec", "tabulate")
_SOURCES = (
    "benchmarks/__init__.py",
    "benchmarks/work.py",
    "benchmarks/gpu/*.py",
    "relay_frontend/*.py",
    "relay_frontend/__init__.pyi",
    "relay_frontend/pytorch/__init__.py",
    "relay_frontend/pytorch/demo.py",
    "relay_frontend/pytorch/verify/detections.py",
    "relay_frontend/pytorch/internals.py",
    "relay_frontend/pytorch/seeding.py",
    "relay_frontend/pytorch/verify/__init__.py",
    "relay_frontend/runtime/**/*.py",
    "relay_frontend/vision/*.py",
    "schedules/__init__.py",
    "schedules/__init__.pyi",
    "schedules/host/*.py",
    "schedules/host/native/*.*",
    "schedules/host/native/include/*",
    "schedules/planning/__init__.py",
    "schedules/planning/precision_request.py",
    "schedules/tuning/__init__.py",
    "schedules/tuning/closeness.py",
    "tests/relay_frontend/pytorch/importer/library.py",
    "tests/topi_ext/gradients/backward_passes.py",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(CASES)}")
    parser.add_argument("--target", default="cuda -arch=sm_90")
    parser.add_argument("--python", default="3.12", help="the version on the GPU's machine")
    parser.add_argument(
        "--tune", action="append", default=[], metavar="CASE", help="also build its variants"
    )
    parser.add_argument("--variants", type=int, default=6, help="for each case to tune")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    if unknown := {*arguments.cases, *arguments.tune} - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        kit = Path(folder)
        _add_runtime(kit, arguments.python)
        for name in dict.fromkeys([*(arguments.cases or CASES), *arguments.tune]):
            print("compiling", name, flush=True)
            variants = arguments.variants if name in arguments.tune else 0
            building.add_case(kit / "cases" / name, CASES[name], arguments.target, variants)
        with tarfile.open(arguments.output, "w:gz") as archive:
            archive.add(kit, "kit")
    print(f"wrote {arguments.output} ({arguments.output.stat().st_size / 1e6:.1f} MB)")


def _add_runtime(kit: Path, python: str) -> None:
    wheels = [f"{name}=={importlib.metadata.version(name)}" for name in _PACKAGES]
    wheels.append("nvidia-cuda-runtime==13.0.*")
    options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", "--target", str(kit)]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, "--python-version", python, *wheels],
        check=True,
    )
    tvm = importlib.metadata.distribution("apache-tvm")
    wanted = ("libtvm_runtime.so", "libtvm_runtime_cuda.so", "METADATA", "LICENSE", "NOTICE")
    files = {
        Path(str(file)): Path(file.locate()) for file in tvm.files or () if file.name in wanted
    }
    files |= {path.relative_to(_ROOT): path for glob in _SOURCES for path in _ROOT.glob(glob)}
    files |= {path.relative_to(_ROOT): path for path in built(platform.machine()).iterdir()}
    for name, source in files.items():
        (kit / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, kit / name)


if __name__ == "__main__":
    main()
