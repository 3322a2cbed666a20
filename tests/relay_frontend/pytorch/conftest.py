import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOPI_EXT_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()


@pytest.fixture
def sizes_from_data():
    """Later releases of torch take this to follow from `fullgraph=True`."""
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        yield
