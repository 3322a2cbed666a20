import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.cli.files.calibration_files import files_in, samples_in
from relay_frontend.runtime.signature import Signature, TensorInfo
from relay_frontend.vision.preprocessing import Preprocessing

SOURCE = [f"{__name__}:network", "--input-shapes", "image:[1,3,16,16]"]


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 64, 1), nn.Conv2d(64, 64, 1)).eval()


def taking(*shapes):
    inputs = [TensorInfo(f"x{i}", shape, "float32") for i, shape in enumerate(shapes)]
    return Signature.flat(inputs, [TensorInfo("y", (), "float32")])


@pytest.fixture
def photographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "photographs"
    (folder / "cats").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 20, 24, 3), np.uint8)
    for name, array in zip(("a.png", "b.JPG", "cats/c.png"), pixels):
        Image.fromarray(array).save(folder / name)
    (folder / "README.md").write_text("not a photograph")
    (folder / "._a.png").write_text("nor is this")
    (tmp_path / "steps.json").write_text('{"crop": 16}')
    return folder


def test_photographs_fill_batches(photographs):
    found = samples_in(files_in(photographs), taking((2, 3, 16, 16)), Preprocessing(crop=(16, 16)))
    (_, (first,)), (_, (second,)) = found
    assert first.shape == second.shape == (2, 3, 16, 16)
    assert np.array_equal(second[1], first[0]) and not np.array_equal(second[0], first[0])


@pytest.mark.parametrize(
    ("inputs", "stored", "count", "sample"),
    [
        ([(2, 5)], [(3, 2, 5)], 3, [(2, 5)]),
        ([(2, 5)], [(7, 5)], 3, [(2, 5)]),
        ([("n", 3, 4, 4)], [(5, 3, 4, 4)], 5, [(1, 3, 4, 4)]),
        ([("n", 5)], [(7, 5)], 1, [(7, 5)]),
        ([(1, 5), ()], [(3, 1, 5), (3,)], 3, [(1, 5), ()]),
        ([(1, 5), (4,)], [(1, 5), (4,)], 1, [(1, 5), (4,)]),
    ],
)
def test_an_npz_file_holds_many_samples(tmp_path, inputs, stored, count, sample):
    np.savez(tmp_path / "data.npz", *map(np.zeros, stored))
    found = samples_in([tmp_path / "data.npz"], taking(*inputs), None)
    assert [[array.shape for array in arrays] for _, arrays in found] == [sample] * count


def test_compile_on_photographs_and_show_it_with_no_compiler(photographs, capsys):
    options = ["--precision", "1=int8", "--calibrate", "photographs", "--preprocess", "steps.json"]
    assert main(["compile", *SOURCE, *options, "--max-error", "0.05", "-o", "m.tvm"]) == 0
    assert "on 3 samples (limit 0.05)" in capsys.readouterr().err
    table = relay.load("m.tvm").precision
    assert (table["0"], table["1"]) == ("float32", "int8") and 1e-4 < table.error < 0.05
    script = (
        "import sys; sys.modules.update(torch=None, tvm=None); "
        "from relay_frontend.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "run", "m.tvm", "--print-precision"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == f"{table}\n"


def test_verify_runs_a_sample_and_not_its_made_up_example(photographs, capsys):
    np.savez("data.npz", image=np.random.default_rng(0).random((2, 3, 16, 16), np.float32) - 9)
    assert main(["verify", *SOURCE, "--precision", "int8", "--calibrate", "data.npz"]) == 0
    assert "matches PyTorch (limit 0.2)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "int8 needs --calibrate"),
        (["--calibrate", "absent"], "absent: No such file"),
        (["--calibrate", "empty"], "empty holds no photographs"),
        (["--calibrate", "photographs"], "the model has no image preprocessing"),
        (["--calibrate", "small.npy"], "small.npy, sample 0: input 'image' must have shape"),
    ],
)
def test_bad_calibration(photographs, capsys, options, message):
    (photographs.parent / "empty").mkdir()
    np.save("small.npy", np.zeros((2, 3, 8, 8), np.float32))
    assert main(["compile", *SOURCE, "--precision", "int8", *options, "-o", "m.tvm"]) == 1
    assert message in capsys.readouterr().err
