import os
from unittest import mock

import pytest
import torch

from relay_frontend.pytorch.sources.yolo import import_offline


@pytest.fixture(scope="module", autouse=True)
def _ultralytics(tmp_path_factory):
    """Offline, with settings of its own. `predict` also sets variables and PyTorch's threads."""
    threads = torch.get_num_threads()
    folder = str(tmp_path_factory.mktemp("ultralytics"))
    with mock.patch.dict(os.environ, YOLO_OFFLINE="true", YOLO_CONFIG_DIR=folder):
        try:
            import_offline()
        except ValueError:
            pytest.skip("needs ultralytics")
        yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
