"""A C program on other CPUs, under qemu-user."""

import functools
import json
import zipfile

import pytest
import torch
from torch import nn

import relay_frontend as relay
from tests.helpers import assert_close
from tests.schedules.host.native.programs import (
    answers,
    driver,
    folder,
    needs_zig,
    opened,
    output_of,
    request,
)
from tests.shipping.emulation import AARCH64_ROOT, needs_aarch64, needs_aarch64_linker, needs_x86

FLEETS = {
    "x86": ["llvm -mcpu=skylake-avx512", "llvm -mcpu=haswell", "llvm -mcpu=x86-64"],
    "newer x86": ["llvm -mcpu=skylake-avx512", "llvm -mcpu=haswell"],
    "aarch64": [
        f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}" for cpu in ("neoverse-n1", "generic")
    ],
}
OLDEST_X86 = "qemu64,-sse3,-cx16,-lahf-lm"


class Lookup(nn.Module):
    """Every target keeps the table as it is, and packs the product's weight in its own way."""

    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(4000, 20), nn.Linear(20, 37)

    def forward(self, rows):
        found = self.table(rows)
        return self.linear(found), found.half()  # not of the sum, whose last bit could tip it


MODULE, ROWS = Lookup().requires_grad_(False), torch.arange(19) * 200


@functools.cache
def fleet(name):
    relay.compile(MODULE, (ROWS,), FLEETS[name]).save(folder() / name)
    return folder() / name


def on_x86(cpu):
    return "qemu-x86_64", "-cpu", cpu, *driver()


def on_aarch64(cpu):
    return "qemu-aarch64", "-cpu", cpu, "-L", AARCH64_ROOT, *driver("aarch64")


def assert_picks(command, path, target):
    (description,) = opened(command, path)
    assert json.loads(description)["machine"]["cpu"] == target
    assert_close(answers(command, path, [[ROWS]], 2), [MODULE(ROWS)])


@needs_x86
@pytest.mark.parametrize(
    ("cpu", "target"),
    [("Haswell", "haswell"), ("Haswell,-xsave", "x86-64"), (OLDEST_X86, "x86-64")],
)
def test_an_x86_gets_the_best_that_it_can_run(cpu, target):
    assert_picks(on_x86(cpu), fleet("x86"), target)


@needs_x86
def test_a_cpu_that_can_run_none_is_told_what_the_least_needs():
    path = fleet("newer x86")
    assert opened(on_x86("Haswell,-avx2,-bmi2"), path) == [
        f"cannot load {path}: the code was compiled for haswell, and this CPU lacks avx2, bmi2; "
        "compile it again for this CPU"
    ]


@needs_x86
def test_weights_that_targets_share_are_stored_once():
    size = zipfile.ZipFile(fleet("x86")).getinfo("weights.bin").file_size
    assert 1 < size / MODULE.table.weight.nbytes < 1.1


@needs_x86
def test_damage_to_a_target_that_is_passed_over_is_found_too(tmp_path):
    for name in ("library.so", "library1.so", "library2.so"):
        whole = bytearray(fleet("x86").read_bytes())
        whole[zipfile.ZipFile(fleet("x86")).getinfo(name).header_offset + 2000] ^= 1
        (tmp_path / name).write_bytes(whole)
    lines = opened(on_x86("Haswell"), *tmp_path.iterdir())
    assert ["it is damaged" in line for line in lines] == [True] * 3


@needs_zig
@needs_aarch64
@needs_aarch64_linker
class TestAarch64:
    @pytest.mark.parametrize(("cpu", "target"), [("max", "neoverse-n1"), ("cortex-a53", "generic")])
    def test_it_gets_the_best_that_it_can_run(self, cpu, target):
        assert_picks(on_aarch64(cpu), fleet("aarch64"), target)

    @pytest.mark.parametrize("scenario", ["side_by_side", "rounding_mode"])
    def test_threads(self, scenario):
        command = *on_aarch64("cortex-a53"), scenario, fleet("aarch64")
        assert output_of(*command, given=request([ROWS], 2)) == b"passed\n"

    @needs_x86
    def test_each_architecture_refuses_the_others_file(self):
        (on_arm,) = opened(on_aarch64("max"), fleet("x86"))
        (here,) = opened(driver(), fleet("aarch64"))
        assert "compiled for x86_64, but this machine is aarch64" in on_arm
        assert "compiled for aarch64, but this machine is x86_64" in here
