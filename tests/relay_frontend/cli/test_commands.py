import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import skimage.data
import timm
import torch
from PIL import Image
from torch import nn

import relay_frontend as relay
from relay_frontend.cli import main
from tests.helpers import python_running

X = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)
SOURCE = [f"{__name__}:classifier", "--input-shapes", "x:[?,3,8,8]"]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 3, 8)

    def forward(self, x):
        return self.stem(x).flatten(1)


def classifier():
    torch.manual_seed(0)
    return Classifier().eval()


def without_torch(*arguments):
    script = "import sys; from relay_frontend.cli import main; sys.exit(main())"
    command = [*python_running(script, without=["torch"]), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A compiled classifier, with settings and labels as Windows saves them, and some inputs."""
    folder = tmp_path_factory.mktemp("command line")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        (folder / "labels.txt").write_text("\ufeffcat, tabby\r\n犬\r\nbird\r\n\r\n", "utf-8")
        (folder / "wide.txt").write_text("cat\ndog", "utf-16-le")
        (folder / "gap.txt").write_text("cat\n\ndog\n")
        (folder / "photo.json").write_text(json.dumps({"resize": 9, "crop": 8}), "utf-8-sig")
        options = ["--labels", "labels.txt", "--preprocess", "photo.json", "-o", "m.tvm"]
        assert main(["compile", *SOURCE, *options]) == 0
        Image.fromarray(skimage.data.chelsea()).save("cat.jpg")
        np.save("x.npy", X)
        np.save("double.npy", X.astype(np.float64))
        np.savez("x.npz", x=X)
        np.savez("other.npz", image=X)
        (folder / "cut.npz").write_bytes((folder / "x.npz").read_bytes()[:100])
        (folder / "cut.jpg").write_bytes((folder / "cat.jpg").read_bytes()[:2000])
        yield folder


@pytest.mark.parametrize("inputs", ["x.npy", "x.npz"])
def test_run_saves_what_pytorch_computes(folder, inputs):
    assert main(["run", "m.tvm", "--inputs", inputs, "--outputs", "out.npz"]) == 0
    (output,) = np.load("out.npz").values()
    np.testing.assert_allclose(output, classifier()(torch.tensor(X)).detach(), atol=1e-5)


def test_an_input_keeps_the_name_that_it_was_given(folder):
    assert main(["compile", *SOURCE[:2], "image:[2,3,8,8]", "-o", "named.tvm"]) == 0
    assert main(["run", "named.tvm", "--inputs", "other.npz", "--outputs", "out.npy"]) == 0
    for output in (np.load("out.npy"), relay.load("named.tvm")(image=X)):
        np.testing.assert_allclose(output, classifier()(torch.tensor(X)).detach(), atol=1e-5)


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"topi-ext \d\S+, apache-tvm \d\S+\n", capsys.readouterr().out)


def test_run_prints_classes_time_and_profile(folder, capsys):
    assert main(["run", "m.tvm", "-i", "cat.jpg", "--print-top", "--print-time", "--profile"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {line.split(maxsplit=2)[2] for line in lines[1:4]} == {"cat, tabby", "犬", "bird"}
    assert "ms a call" in lines[4]
    assert any(line.endswith("stem") for line in lines[5:])


def test_random_weights_have_no_class_names_and_run_says_so(folder, capsys):
    assert main(["compile", "timm:test_vit", "-o", "random.tvm"]) == 0
    capsys.readouterr()
    assert main(["run", "random.tvm", "-i", "cat.jpg", "--print-top"]) == 0
    out, err = capsys.readouterr()
    assert [len(line.split()) for line in out.splitlines()] == [3, 2, 2, 2, 2, 2]
    assert "random.tvm has random weights" in err
    assert main(["run", "m.tvm", "-i", "cat.jpg"]) == 0
    assert not capsys.readouterr().err


@pytest.mark.parametrize("closed", [["stdout"], ["stdout", "stderr"]])
def test_a_closed_pipe_is_silent_and_the_work_is_done(folder, closed):
    reader, writer = os.pipe()
    os.close(reader)
    name = f"{closed[-1]}.npy"
    given = ["-i", "x.npy"] if closed == ["stdout"] else ["-i", "warns.png"]
    Image.new("RGB", (9, 9)).save("warns.png", exif=b"Exif\0\0damaged!")
    command = [sys.executable, "-m", "relay_frontend.cli", "run", "m.tvm", *given, "-o", name]
    streams = {"stderr": subprocess.PIPE} | dict.fromkeys(closed, writer)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, **streams, env=environment, timeout=120)
    os.close(writer)
    assert (result.returncode, result.stderr or b"") == (0, b"")
    assert np.load(name).shape[1] == 3


def test_verify_exits_with_its_verdict(capsys, monkeypatch):
    assert main(["verify", *SOURCE]) == 0
    assert capsys.readouterr().out.strip()
    failed = type("Report", (), {"ok": False})
    monkeypatch.setattr(
        "relay_frontend.pytorch.verify.compare.verify_with", lambda *_, **__: failed
    )
    assert main(["verify", *SOURCE]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.tvm"], "absent.tvm: No such file"),
        (["run", "x.npz"], "not a topi-ext model"),
        (["run", "m.tvm"], "give --inputs"),
        (["run", "m.tvm", "-i", "double.npy"], "must have dtype float32, got float64"),
        (["run", "m.tvm", "-i", "other.npz"], "['image'], but the model takes ['x']"),
        (["run", "m.tvm", "-i", "cut.npz"], "cut.npz is not a whole NumPy file"),
        (["run", "m.tvm", "-i", "cut.jpg"], "cut.jpg: image file is truncated"),
        (["run", "m.tvm", "-i", "labels.txt"], "labels.txt is not an image"),
        (["run", "m.tvm", "-i", "cat.jpg", "--draw", "o.png"], "returns a dict of boxes"),
        (["run", "m.tvm", "-i", "x.npy", "-o", "./x.npy"], "would replace x.npy"),
        (["run", "m.tvm", "-i", "x.npy", "-o", "m.tvm"], "would replace m.tvm"),
        (["run", "m.tvm", "-i", "cat.jpg", "--draw", "cat.jpg"], "would replace cat.jpg"),
        (["compile", *SOURCE, "--labels", "labels.txt", "-o", "labels.txt"], "would replace"),
        (["compile", "m.tvm", "-o", "n.tvm"], "topi-ext run m.tvm"),
        (["compile", "code/net.py:make", "-o", "n.tvm"], "not its file: net:make"),
        (["compile", *SOURCE[:2], "x:[?,?,?,?]", "-o", "n.tvm"], "is a dynamic size"),
        (["compile", *SOURCE, "-o", "absent/m.tvm"], "cannot write absent/m.tvm"),
        (["compile", *SOURCE, "--labels", "gap.txt", "-o", "n.tvm"], "gap.txt: line 2 is empty"),
        (["compile", *SOURCE, "--labels", "wide.txt", "-o", "n.tvm"], "line 1 has a control"),
        (["compile", *SOURCE, "--preprocess", "gap.txt", "-o", "n.tvm"], "not valid JSON"),
        (["compile", *SOURCE, "--target", "llvm -mcpu=z80", "-o", "n.tvm"], "z80"),
    ],
)
def test_an_error_is_one_line(folder, capsys, arguments, message):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("topi-ext: error: ")
    assert message in line


@pytest.mark.parametrize("subcommand", ["compile", "run", "verify"])
def test_help_shows_an_example(capsys, subcommand):
    with pytest.raises(SystemExit, match="0"):
        main([subcommand, "--help"])
    assert f"example:\n  topi-ext {subcommand} " in capsys.readouterr().out


def test_compile_without_torch_says_what_to_install(tmp_path):
    result = without_torch("compile", "torchvision:resnet18", "-o", tmp_path / "m.tvm")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "pip install 'topi-ext[torch]'" in line


@pytest.mark.parametrize("command", [["compile", "-o", "m.tvm"], ["verify"]])
def test_torch_is_missed_before_the_compiler_is_loaded(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("torch", "schedules.planning.options"):
        monkeypatch.setitem(sys.modules, name, None)
    assert main([*command, "torchvision:resnet18"]) == 1
    assert "pip install 'topi-ext[torch]'" in capsys.readouterr().err


def test_a_pretrained_resnet_gives_pytorchs_top_five_without_pytorch(tmp_path):
    name, file, photo = "resnet18.a1_in1k", str(tmp_path / "r.tvm"), tmp_path / "cat.jpg"
    Image.fromarray(skimage.data.chelsea()).save(photo)
    shapes = ["--input-shapes", "x:[1,3,224,224]"]
    assert main(["compile", f"timm:{name}", "--pretrained", *shapes, "-o", file]) == 0
    result = without_torch("run", file, "--inputs", photo, "--print-top", "5")
    assert result.returncode == 0, result.stderr

    module = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = module(transform(Image.open(photo))[None])[0].topk(5)
    classes, scores, labels = zip(
        *(row.split(maxsplit=2) for row in result.stdout.splitlines()[1:])
    )
    assert list(map(int, classes)) == expected.indices.tolist()
    assert list(map(float, scores)) == pytest.approx(expected.values.tolist(), abs=1e-3)
    assert "cat" in labels[0]
