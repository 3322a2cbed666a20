import dataclasses

import pytest
import tvm
from tvm import te

import topi_ext
from relay_frontend import autotvm
from schedules.records.record import Record, Status
from tests.schedules.cuda.machines import Emulator, Machine


@pytest.fixture
def conv_args():
    x, weight = te.placeholder((1, 14, 14, 32)), te.placeholder((32, 32, 3, 3))
    return [x, weight, topi_ext.conv2d(x, weight, padding=1, layout="NHWC")]


@pytest.fixture
def task(conv_args):
    return autotvm.task.create(conv_args)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture
def record():
    """Makes a record for a task, by default a confirmed one that is twice as fast."""

    def make(task, knobs, status=Status.CONFIRMED, **changes):
        made = Record(task.key, task.workload.name, status, knobs, 1e-4, 2e-4, None, 1.7e9, 0.5)
        return dataclasses.replace(made, **changes)

    return make


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    machine = Emulator(tmp_path_factory.mktemp("emulator"))
    yield machine
    machine.close()


@pytest.fixture(scope="session", params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, tmp_path_factory):
    if request.param == "emulated":
        yield request.getfixturevalue("emulator")
        return
    if not tvm.cuda().exist:
        pytest.skip("this machine has no CUDA GPU")
    machine = Machine(tmp_path_factory.mktemp("gpu"))
    yield machine
    machine.close()
