"""A model as a long-lived service uses it."""

import os
import subprocess
import sys
import tempfile
import textwrap

import numpy as np
import pytest
import torch
from torch import nn

import relay_frontend as relay

NAMES = ["a \"b' c", "слой 猫", "*/ \\{value}%s"]


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({name: nn.Conv2d(3, 3, 3, padding=1) for name in NAMES})

    def forward(self, inputs):
        x = inputs[NAMES[0]]
        for layer in self.layers.values():
            x = layer(x)
        return {NAMES[1]: x.mean((2, 3))}


@pytest.fixture(scope="module")
def module():
    return Named().eval()


@pytest.fixture(scope="module")
def path(module, tmp_path_factory):
    """Compiled for images of any size, with the worst of names for its temporary folder."""
    folder = tmp_path_factory.mktemp("service") / '-"it\'s" $(here), 目录'
    folder.mkdir()
    shapes = ({NAMES[0]: dict.fromkeys((2, 3), torch.export.Dim.AUTO)},)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(folder))
        model = relay.compile(module, ({NAMES[0]: torch.rand(1, 3, 8, 9)},), dynamic_shapes=shapes)
        model.save(folder / "m.tvm")
    return folder / "m.tvm"


def test_names_stay_text(module, path):
    model, inputs = relay.load(path), {NAMES[0]: torch.rand(1, 3, 5, 6)}
    torch.testing.assert_close(model(inputs), module(inputs))
    table = str(model.profile(inputs))
    assert all(f"layers.{name}" in table for name in NAMES)


def test_a_name_is_printed_where_the_locale_lacks_its_script(path, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 3, 2, 2), np.float32))
    command = [sys.executable, "-m", "relay_frontend.cli", "run", path, "-i", tmp_path / "x.npy"]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, capture_output=True, env=env, timeout=120)
    assert result.stdout.decode("unicode_escape") == f"{NAMES[1]}: float32(1, 3)\n", result.stderr


def test_a_data_loaders_workers_call_a_model_that_has_run(path):
    model, images = relay.load(path), [{NAMES[0]: torch.rand(1, 3, n, 40)} for n in range(40, 46)]
    expected = list(map(model, images))
    loader = torch.utils.data.DataLoader(images, None, num_workers=2, collate_fn=model, timeout=60)
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def test_ten_models_live_in_one_process(module, path):
    models = [relay.load(path, threads=1 + number % 3) for number in range(10)]
    for size, model in enumerate(models * 2, 2):
        inputs = {NAMES[0]: torch.randn(1, 3, size, size)}
        torch.testing.assert_close(model(inputs), module(inputs))


def test_memory_stays_flat_and_an_idle_model_uses_no_cpu(path):
    script = """
        import resource, sys, time
        sys.modules["torch"] = None
        import numpy as np
        import relay_frontend as relay

        model, random = relay.load(sys.argv[1], threads=2), np.random.default_rng(0)

        def megabytes_after(sizes):
            for size in sizes:
                model({sys.argv[2]: np.ones((1, 3, *size), np.float32)})
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20

        first = megabytes_after([(200, 200)] * 3)
        changing = megabytes_after(random.integers(1, 200, (200, 2)))
        print(changing - first, megabytes_after([(2, 2)] * 5000) - changing)
        megabytes_after([(200, 200)])
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), path, NAMES[0]]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    over_sizes, over_calls, idle_seconds = map(float, result.stdout.split())
    assert over_sizes < 8 and over_calls < 0.5 and idle_seconds < 0.1
