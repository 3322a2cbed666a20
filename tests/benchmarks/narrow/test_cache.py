"""Kept work is reused for the same key, and for no other."""

import numpy as np
import pytest

from benchmarks.narrow.cache import digest, kept


def test_work_is_done_again_only_when_a_file_of_its_key_changes(tmp_path):
    model = tmp_path / "model"
    made = []

    def make(folder):
        made.append(model.read_text())
        (folder / "result").write_text(model.read_text())

    for weights in ("old", "old", "new", "old"):
        model.write_text(weights)
        entry = kept(tmp_path / "cache", "owner/name", [model], make)
        assert (entry / "result").read_text() == weights
    assert made == ["old", "new"]


def test_a_failure_leaves_nothing(tmp_path):
    def make(folder):
        (folder / "half").touch()
        raise RuntimeError("cannot quantise")

    with pytest.raises(RuntimeError, match="cannot quantise"):
        kept(tmp_path, "model", "key", make)
    assert list(tmp_path.iterdir()) == []


def test_keys_that_differ_have_different_digests():
    zeros = np.zeros(4, np.float32)
    arrays = [zeros, zeros + 1, zeros.reshape(2, 2), zeros.view(np.int32)]
    keys = [*arrays, ["ab", "c"], ["a", "bc"], [["a"], "bc"], True, "True"]
    assert len(set(map(digest, keys))) == len(keys)


def test_a_key_with_no_stable_text_is_refused():
    with pytest.raises(TypeError, match="object cannot be part of a key"):
        digest([object()])
