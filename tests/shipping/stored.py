"""Opens the stored models as a user would, with no PyTorch. It is also run under emulation."""

import collections
import contextlib
import io
import platform
from pathlib import Path

import numpy as np

import relay_frontend as relay
from relay_frontend.cli import main

FOLDERS = sorted((Path(__file__).parent / "fixtures").glob("version-*"))


def check_nested(folder):
    model = relay.load(folder / f"nested-{platform.machine()}.tvm")
    data = np.load(folder / "nested.npz")
    rows = np.tile(data["rows"], (30, 1))

    def call(rows, picks=data["picks"]):
        return model({"rows": rows, "shifts": [data["shift"]]}, 0.5, picks=(picks,))

    def refusal(*args):
        try:
            call(*args)
        except ValueError as error:
            return str(error)
        return ""

    assert [info.shape for info in model.inputs] == [("count", 64), (48,), ("picked",)]
    result = call(rows)
    kept, (picked, (least,)) = result["kept"], result["others"]
    assert isinstance(picked, collections.OrderedDict) and picked["nothing"] is None
    found = dict(kept=kept.rows, best=kept.best, picked=picked["picked"], least=least)
    for name, value in found.items():
        np.testing.assert_allclose(value, data[name], atol=1e-4, strict=True)
    assert len(call(rows[:10], np.array([9]))["kept"].rows) == len(kept.rows) // 30
    assert "index 300 is out of range" in refusal(rows, np.array([1, 300]))
    assert "from 0 to 1000" in refusal(np.tile(rows, (4, 1)))
    assert "count = 0" in refusal(rows[:0])
    assert "n0 = 0" in refusal(np.full_like(rows, np.nan))


def check_classifier(folder, *flags):
    path, scores = folder / f"classifier-{platform.machine()}.tvm", np.load(folder / "scores.npy")
    command = ["run", str(path), "--inputs", str(folder / "photograph.png"), "--print-top", "3"]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*command, *flags]) == 0
    rows = [line.split(maxsplit=2) for line in output.getvalue().splitlines()[1:4]]
    printed = {label: float(score) for _, score, label in rows}
    ours = [printed[label] for label in ("cat", "犬", 'a "bird"')]
    np.testing.assert_allclose(ours, scores[0], atol=2e-4)
    return output.getvalue()


if __name__ == "__main__":
    for folder in FOLDERS:
        check_nested(folder)
        check_classifier(folder)
        print(folder.name)
