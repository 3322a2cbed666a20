"""The Ray Data example, on a Ray of its own, agrees with `topi-ext run`."""

import csv
import importlib.util
import subprocess
import sys

import pytest

from tests.examples import classifiers


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray[data]")
def test_it_agrees_with_the_command(tmp_path):
    model = classifiers.saved_classifier(tmp_path)
    (folder := tmp_path / "photographs").mkdir()
    (folder / "notes.txt").write_text("not a photograph")
    names = ["a.jpg", "b.png", "c.jpeg", "d.JPG"]
    images = [classifiers.photograph(folder / name, 20 + n, 30) for n, name in enumerate(names)]
    script = classifiers.EXAMPLES / "ray_data/classify.py"
    command = [sys.executable, script, model, folder, tmp_path / "results", "--workers", "1"]
    subprocess.run(command, check=True, timeout=300)

    texts = [path.read_text(encoding="utf-8") for path in tmp_path.glob("results/*.csv")]
    rows = [row for text in texts for row in csv.DictReader(text.splitlines())]
    assert len(rows) == len(images)
    for row, image in zip(sorted(rows, key=lambda row: row["path"]), images):
        (best, score), *_ = classifiers.scores_by_the_command(model, image).items()
        assert (row["path"], int(row["class"])) == (str(image), best)
        assert row["label"] == classifiers.LABELS[best]
        assert float(row["score"]) == pytest.approx(score, abs=1e-4)
