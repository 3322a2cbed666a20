"""Each example checks its own result."""

import runpy
from pathlib import Path

import pytest

from tests.pytorch.test_transformers import tiny_detr

FOLDER = Path(__file__).parent.parent / "examples"
EXAMPLES = sorted(set(FOLDER.glob("*.py")) - {FOLDER / "detr.py"})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def test_detr_example_on_a_tiny_model(capsys):
    example = runpy.run_path(str(FOLDER / "detr.py"))
    example["compare"](example["Detector"](tiny_detr()).eval(), least_score=0)
    assert capsys.readouterr().out.count("LABEL_") == 3 * 6
