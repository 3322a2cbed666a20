"""Each example checks its own result."""

import importlib
import runpy
from pathlib import Path

import pytest
import torch
import transformers

import relay_frontend as relay
from tests.relay_frontend.pytorch.sources.test_transformers import tiny_detr

FOLDER = Path(__file__).parent.parent / "examples"
EXAMPLES = sorted(set(FOLDER.glob("*.py")) - {FOLDER / "detr.py"})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, capsys):
    if "def main(" in path.read_text():  # other tests import it, and an operator is defined once
        importlib.import_module(f"examples.{path.stem}").main()
    else:
        runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def test_the_detr_example_decodes_as_transformers_does_and_imports():
    detr, image = tiny_detr(), torch.rand(3, 40, 56)
    detector = runpy.run_path(str(FOLDER / "detr.py"))["Detector"](detr).eval()
    processor = transformers.DetrImageProcessorPil(do_resize=False, do_rescale=False)
    raw = detr(**processor(image.numpy(), return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(raw, 0, [(40, 56)])
    torch.testing.assert_close(detector(image), expected, atol=1e-4, rtol=1e-4)
    _, params = relay.frontend.from_pytorch(detector, [("image", image.shape)])
    assert params
