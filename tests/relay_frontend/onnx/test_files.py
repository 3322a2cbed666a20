"""ONNX files as they are saved, moved and damaged, and the commands on them."""

import subprocess

import numpy as np
import onnx
import pytest

import relay_frontend as relay
from relay_frontend import cli
from tests.helpers import assert_close, python_running
from tests.onnx_models import by_onnx_runtime, noise, parsed


def small():
    text = "g (float[n, 3, 8, 8] x) => (float[n, 4, 6, 6] y) { a = Conv (x, w) y = Relu (a) }"
    return parsed(text, w=noise(4, 3, 3, 3))


def saved_apart(folder, model=None):
    folder.mkdir(exist_ok=True)
    options = dict(save_as_external_data=True, location="weights.bin", size_threshold=0)
    onnx.save(model or small(), folder / "model.onnx", **options)
    return folder / "model.onnx"


def pointed_at(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_every_command_works_without_torch(tmp_path):
    model, x = small(), noise(2, 3, 8, 8)
    want = by_onnx_runtime(model, x)
    saved_apart(tmp_path / "deep", model)
    np.save(tmp_path / "x.npy", x)
    script = """
        from relay_frontend.cli import main
        for line in (
            "summary deep/model.onnx --input-shapes x:[2,3,8,8]",
            "verify deep/model.onnx",
            "compile deep/model.onnx -o model.tvm",
            "run model.tvm -i x.npy -o compiled.npz",
            "run deep/model.onnx -i x.npy -o direct.npz",
        ):
            assert main(line.split()) == 0, line
    """
    command = python_running(script, without=["torch", "torchvision"])
    command[-1] = command[-1].replace("'ml_dtypes', ", "")  # onnx needs it
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "15,552" in done.stdout and "matches ONNX Runtime" in done.stdout
    for name in ("compiled.npz", "direct.npz"):
        assert_close([np.load(tmp_path / name)["y"]], want)


def cut_short(path):
    (path.parent / "weights.bin").write_bytes(b"\0" * 7)


def linked_out(path):
    weights = path.parent / "weights.bin"
    weights.symlink_to(weights.rename(path.parent.parent / "elsewhere.bin"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:40]), "is damaged"),
        (lambda path: path.write_bytes(b""), "has no graph"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: (path.parent / "weights.bin").unlink(), "'weights.bin', which is missing"),
        (cut_short, "which cannot be read"),
        (lambda path: pointed_at(path, "../weights.bin"), "leads out of its folder"),
        (lambda path: pointed_at(path, str(path.parent.parent / "x")), "leads out of its folder"),
        (linked_out, "leads out of its folder"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_a_bad_file_gets_one_line(damage, message, tmp_path, capsys):
    damage(path := saved_apart(tmp_path / "deep"))
    assert cli.main(["compile", str(path), "-o", str(tmp_path / "model.tvm")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and str(path) in line


def test_no_command_writes_over_the_weights(tmp_path, capsys):
    path, weights = saved_apart(tmp_path), tmp_path / "weights.bin"
    before = weights.read_bytes()
    assert cli.main(["tune", str(path), "--trials", "1", "-o", str(weights)]) == 1
    assert weights.read_bytes() == before


def test_weights_that_were_not_loaded_are_not_looked_for(tmp_path, monkeypatch):
    model = onnx.load(saved_apart(tmp_path), load_external_data=False)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="'w' is in another file, which was not loaded"):
        relay.compile(model)


def test_any_changed_byte_gives_a_module_or_a_clear_error():
    whole = small().SerializeToString()
    weights = whole.index(small().graph.initializer[0].name.encode() + b"J") + 5
    outcomes = set()
    for place in [*range(weights), *range(weights + 4 * 108, len(whole))]:
        for change in (1, 0x80):
            damaged = bytearray(whole)
            damaged[place] ^= change
            model = onnx.ModelProto()
            try:
                model.ParseFromString(bytes(damaged))
            except Exception:  # protobuf's own, which `read_model` reports
                continue
            try:
                relay.frontend.from_onnx(model)
                outcomes.add("read")
            except (ValueError, relay.UnsupportedOperatorError):
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}
