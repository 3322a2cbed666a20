import gc
import logging
import os

# NumPy does no heavy work here, and its threads spin in every process that imports it.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(50_000)  # tracing and importing make millions of objects, and few cycles

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import HealthCheck, Phase, settings  # noqa: E402

# pytest puts handlers on each logger that does not propagate. With any on this one, PyTorch
# describes every tensor and graph that it traces.
if "TORCH_TRACE" not in os.environ:
    logging.getLogger("torch.__trace").propagate = True
    logging.getLogger("torch.__trace").handlers.clear()

# Each example compiles a kernel, so there are few, the same ones on every run, and no shrinking.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=400)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The modules live as long as the run, so the collector need not walk them again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.default_generator.manual_seed(0)  # the CPU's alone: the others are slow to seed


@pytest.fixture
def cheap_transforms(monkeypatch):
    """So that every CPU takes Winograd as readily as AMD's do."""
    monkeypatch.setattr("schedules.llvm.cpu.Cpu.side_work_cost", 1)
