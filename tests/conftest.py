import gc

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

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
    torch.manual_seed(0)
