"""The kit for a GPU machine, packed and then run on the emulator."""

import subprocess
import sys
import tarfile
from pathlib import Path

import torch

from tests.schedules.cuda.machines import Emulator


def test_the_kit_makes_its_weights_and_checks_values(tmp_path):
    emulator, archive = Emulator(tmp_path, is_sanitized=False), tmp_path / "kit.tar.gz"
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    pack = [sys.executable, "-m", "benchmarks.gpu.pack", "demo", "--python", python, "-o", archive]
    with emulator.compiling():
        subprocess.run(pack, cwd=Path(__file__).parents[3], check=True, timeout=300)
    with tarfile.open(archive) as kit:
        assert not any("compiler" in name for name in kit.getnames())
        kit.extractall(tmp_path, filter="data")
    # PyTorch needs the real libcudart to load, and must not take the emulator for a GPU.
    hidden = dict(CUDA_VISIBLE_DEVICES="", PYTORCH_NVML_BASED_CUDA_CHECK="1")
    hidden |= dict(LD_LIBRARY_PATH="") if torch.version.cuda else {}
    printed = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.gpu.check"],
        cwd=tmp_path / "kit",
        env=emulator.environment | hidden,
        text=True,
        timeout=300,
    )
    assert "demo: right" in printed
