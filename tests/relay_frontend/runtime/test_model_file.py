import dataclasses
import errno
import json
import os
import platform
import zipfile

import numpy as np
import pytest

from relay_frontend.runtime import arrays, model_file
from relay_frontend.runtime.execution import executor
from relay_frontend.runtime.model import Model, load
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.host import cpu_features
from schedules.host.machine import Machine


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my 'модель'.tvm"


@pytest.fixture
def no_code_loads(monkeypatch):
    monkeypatch.setattr(executor, "load_library", lambda code: pytest.fail("code was loaded"))


def test_everything_comes_back(scaling, path):
    weights = [np.arange(6).reshape(2, 3).T.astype(dtype) for dtype in arrays.DTYPES]
    weights += [np.array(2.5), np.zeros((0, 4), np.float32)]
    saved = dataclasses.replace(
        scaling, weights=weights, preprocessing=Preprocessing(9, crop=(8, 7)), labels=("猫", '"')
    )
    model_file.write(saved, path)
    loaded = model_file.read(path)
    for name in ("library", "signature", "machine", "kernels", "faults", "preprocessing", "labels"):
        assert getattr(loaded, name) == getattr(saved, name)
    for ours, theirs in zip(loaded.weights, weights, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert not ours.size or arrays.for_kernels(ours) is ours


def test_the_file_is_a_plain_reproducible_zip(scaling, path, tmp_path):
    Model(scaling).save(path)
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert json.loads(archive.read("model.json"))["format_version"] == 1
    load(path).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()
    (tmp_path / "ordinary").touch()
    assert path.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_any_damage_is_refused(scaling, path, no_code_loads):
    Model(scaling).save(path)
    whole = path.read_bytes()
    places = [*range(80), *range(80, len(whole), 499), *range(len(whole) - 120, len(whole))]
    damaged = [whole[:at] + bytes([whole[at] ^ 32]) + whole[at + 1 :] for at in places]
    for contents in [*damaged, b"", whole[:-1], whole[1:], whole + b"\n", scaling.library]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"модель.*(damaged|not a topi-ext model)"):
            load(path)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ON_TVM", 3, "format version 3, and this release reads versions up to 2"),
        ("_tvm_version", lambda: "0.99", r"compiled with TVM 0\.99"),
        ("_METADATA", "other.json", "malformed"),
    ],
)
def test_another_releases_file_is_refused(scaling, path, no_code_loads, name, value, message):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_file, name, value)
        Model(scaling).save(path)
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": ["cat", 7]}, r'"labels\[1\]" cannot be 7'),
        ({"machine": {"kind": "llvm"}}, '"machine.architecture" is missing'),
        ({"weights": [{"offset": "0"}]}, r"\"weights\[0\].offset\" cannot be '0'"),
        ({"preprocessing": {"crop": [8, 0]}}, r"crop must be .* got \[8, 0\]"),
    ],
)
def test_bad_metadata_is_named(scaling, path, no_code_loads, monkeypatch, change, message):
    metadata = model_file._metadata
    monkeypatch.setattr(model_file, "_metadata", lambda *args: metadata(*args) | change)
    Model(scaling).save(path)
    with pytest.raises(ValueError, match=f"модель.*{message}"):
        load(path)


def test_a_failed_save_leaves_the_old_file(scaling, shifting, path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Model(scaling).save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match=r"No space left.*модель"):
        Model(shifting).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("built_for", "message"),
    [
        (("x86_64", "skylake-avx512", ("avx2", "avx512f", "sha")), "CPU lacks avx512f;"),
        (("aarch64", "neoverse-n1", ("neon",)), "compiled for aarch64 .* this machine is x86_64"),
    ],
)
def test_another_machines_model_saves_but_does_not_load(
    scaling, path, no_code_loads, monkeypatch, built_for, message
):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(cpu_features, "lacking", lambda: {"avx512f"})
    Model(dataclasses.replace(scaling, machine=Machine("llvm", *built_for))).save(path)
    with pytest.raises(ValueError, match=message):
        load(path)
