"""The converters' cases on the GPU, whose code is C++ and so has its own rules for numbers."""

import shutil

import pytest
import torch

import relay_frontend as relay
from relay_frontend.runtime.model import runner_of
from tests.relay_frontend.pytorch.importer.test_converters import FAMILIES
from tests.schedules.cuda import jobs
from tests.schedules.cuda.test_runtime import arrays, saved
from tests.topi_ext.scalars.test_numerics import CORNERS


def check(gpu, folder, cases, args):
    def function(*args):
        return {name: case(*args) for name, case in cases.items()}

    # The second call replays the graph that the first captures.
    calls = [args, [tensor.flip(-1) for tensor in args]]
    path = saved(gpu, folder, function, *args)
    results = gpu.run(jobs.call_model, path, [arrays(*call) for call in calls])
    for call, result in zip(calls, results, strict=True):
        outputs = {name: torch.from_numpy(output) for name, output in result.items()}
        torch.testing.assert_close(outputs, function(*call), equal_nan=True)


# The other families are the rules' own work, which test_kernels.py covers.
@pytest.mark.parametrize("family", ["arithmetic", "mathematics", "integers", "movement"])
def test_matches_pytorch(gpu, tmp_path, family):
    check(gpu, tmp_path, *FAMILIES[family])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
@pytest.mark.parametrize("family", ["mathematics", "integers"])
def test_nvcc_knows_every_function(family):
    cases, args = FAMILIES[family]

    def total(*args):
        """Few kernels, since each run of nvcc takes a second."""
        return sum(case(*args).double() for name, case in cases.items() if name != "glu")

    assert (
        b".target sm_90"
        in runner_of(relay.compile(total, args, "cuda -arch=sm_90")).artifact.library
    )


def test_narrow_integers_wrap_and_zeros_keep_nan(gpu, tmp_path):
    check(gpu, tmp_path, *CORNERS)
