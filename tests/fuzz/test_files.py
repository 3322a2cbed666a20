"""Damaged files: each reader gives a result, or an error that names the file."""

import dataclasses
import io
import json
import warnings
import zipfile
import zlib
from importlib.resources import files

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import relay_frontend as relay
from relay_frontend.cli.files.settings_files import read_labels, read_preprocessing
from relay_frontend.pytorch.sources import load_source
from relay_frontend.runtime.model import Model, runner_of
from relay_frontend.vision.preprocessing import Preprocessing
from tests.fuzz.damage import command, damaged, edited, examples

X = np.random.default_rng(0).random((1, 3, 8, 8), np.float32)
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8))
PREPROCESSING = Preprocessing(resize=9, crop=(8, 8), std=(0.5, 0.5, 0.5))


def classifier():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 3, 8), nn.Flatten()).eval()


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@pytest.fixture(scope="module")
def model_file(folder):
    net, order, batch = classifier(), torch.tensor([2, 0, 1]), torch.export.Dim("n", max=9)
    model = relay.compile(
        lambda x: {"scores": net(x)[:, order], "bright": (x > 0.99).nonzero()},
        (torch.ones(2, 3, 8, 8),),
        dynamic_shapes=({0: batch},),
    )
    notes = {"preprocessing": PREPROCESSING, "labels": ("cat", "dog", "bird")}
    Model(dataclasses.replace(runner_of(model).artifact, **notes)).save(folder / "model.tvm")
    PICTURE.save(folder / "photo.png")
    return folder / "model.tvm"


@examples(100)
@given(st.data())
def test_a_damaged_model_is_refused(folder, model_file, data):
    whole, path = model_file.read_bytes(), folder / "damaged.tvm"
    path.write_bytes(data.draw(damaged(whole).filter(whole.__ne__)))
    with pytest.raises(ValueError, match=r"cannot load .*damaged\.tvm"):
        relay.load(path)


def with_metadata(model_file, edit):
    """The bytes of a saved model whose metadata was edited, and whose checksum was made again."""
    with zipfile.ZipFile(model_file) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            contents = old.read(name)
            is_metadata = name == "model.json"
            new.writestr(name, json.dumps(edit(json.loads(contents))) if is_metadata else contents)
        new.comment = old.comment
    body = file.getvalue()[:-8]
    return body + b"%08x" % zlib.crc32(body)


@examples(200)
@given(st.data())
def test_a_model_with_edited_metadata_runs_or_is_refused(folder, model_file, data):
    path = folder / "edited.tvm"
    path.write_bytes(with_metadata(model_file, lambda metadata: data.draw(edited(metadata))))
    # Well-formed metadata that is not the library's own shows only when it runs.
    causes = [path, "input", "model", "compiled for", "Check failed", "expression", "evaluate"]
    if command("run", path, "-i", folder / "photo.png", "--print-top", naming=causes):
        try:
            relay.load(path)(X)
        except (ValueError, TypeError) as error:
            assert any(cause in str(error) for cause in causes[1:])


LOG = (files("tune_logs") / "znver3" / "operators.jsonl").read_bytes()


@examples(150)
@given(damaged(LOG) | edited(json.loads(LOG.splitlines()[0])).map(lambda r: json.dumps(r).encode()))
def test_a_damaged_log_is_shown_or_refused(folder, contents):
    (path := folder / "log.jsonl").write_bytes(contents)
    if command("log", path, naming=[path]):
        assert command("log", path, "--best", "-o", folder / "best.jsonl", naming=[])


SETTINGS = json.dumps(dataclasses.asdict(PREPROCESSING))


@examples(200)
@given(
    damaged(SETTINGS.encode())
    | edited(json.loads(SETTINGS)).map(lambda value: json.dumps(value).encode())
)
def test_damaged_preprocessing_gives_numbers_or_is_refused(folder, contents):
    (path := folder / "preprocess.json").write_bytes(contents)
    try:
        preprocessing = read_preprocessing(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert np.isfinite(preprocessing.apply(PICTURE)).all()


@examples(100)
@given(
    damaged("cat, tabby\r\n犬\r\nbird\r\n".encode("utf-8-sig")) | damaged("a\nb".encode("utf-16"))
)
def test_damaged_labels_are_lines_or_are_refused(folder, contents):
    (path := folder / "labels.txt").write_bytes(contents)
    try:
        labels = read_labels(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert all(label and not {"\n", "\r"} & set(label) for label in labels)


INPUTS = {
    "x.npy": saved(lambda file: np.save(file, X)),
    "x.npz": saved(lambda file: np.savez(file, x=X)),
    "compressed.npz": saved(lambda file: np.savez_compressed(file, x=X)),
    **{
        f"x.{kind}": saved(lambda file, kind=kind: PICTURE.save(file, kind))
        for kind in ("png", "jpeg", "gif", "bmp", "tiff", "webp")
    },
}


@pytest.mark.parametrize("name", INPUTS)
@examples(25)
@given(st.data())
def test_a_damaged_input_runs_or_is_refused(folder, model_file, name, data):
    (path := folder / name).write_bytes(data.draw(damaged(INPUTS[name])))
    command("run", model_file, "-i", path, naming=[path, "input 'x'"])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("x.npy", b"}", b"("),
        ("x.npy", b"(1, 3, 8, 8), }" + b" " * 12, b"(1, 3, 8, 8" + b"0" * 12 + b"), }"),
        ("x.npz", b"PK\1\2-\3-", b"PK\1\2-\3\xff"),
        ("x.bmp", b"\x0c\0\0\0\x09\0\0\0", b"\0\0\1\0" * 2),
    ],
    ids=["open header", "vast array", "later zip", "vast image"],
)
def test_an_input_that_its_library_fails_on_is_refused(folder, model_file, name, old, new):
    (path := folder / name).write_bytes(INPUTS[name].replace(old, new, 1))
    assert not command("run", model_file, "-i", path, naming=[path])


WEIGHTS = {
    "weights.pt": saved(lambda file: torch.save(classifier().state_dict(), file)),
    "weights.safetensors": safetensors.torch.save(classifier().state_dict()),
}


@pytest.mark.parametrize("name", WEIGHTS)
@examples(60)
@given(st.data())
def test_damaged_weights_load_or_are_refused(folder, name, data):
    (path := folder / name).write_bytes(data.draw(damaged(WEIGHTS[name])))
    try:
        with warnings.catch_warnings(action="ignore"):
            source = load_source(f"{__name__}:classifier", weights=path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert source.module(torch.from_numpy(X)).shape == (1, 3)
