import pytest
import tvm

from tests.schedules.cuda.machines import Emulator, Machine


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
