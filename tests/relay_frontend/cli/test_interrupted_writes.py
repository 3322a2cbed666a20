"""A write that meets a full disk, or is killed half way, loses nothing that was there."""

import multiprocessing
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.cli.files import photographs
from schedules.records import log_file
from schedules.records.record import Key, Record, Status
from schedules.tuning.report import Report

KEY = Key('{"operands": []}', "llvm", 2)
RECORDS = [Record(KEY, "add", Status.TRIAL, {"n": n}, 1, 2, None, 1.7e9, 1) for n in range(30)]
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (99, 99), np.uint8))
ROOM = 1000  # bytes

WRITERS = {
    "m.tvm": lambda model: model.save("m.tvm"),
    "out.npz": lambda _: main(["run", "given.tvm", "--outputs", "out.npz", "--traceback"]),
    "found.png": lambda _: photographs.write_picture(Path("found.png"), NOISE),
    "best.jsonl": lambda _: main(["log", "given.jsonl", "-o", "best.jsonl", "--traceback"]),
    "plot.svg": lambda _: Report.of_log({KEY: RECORDS}).plot("plot.svg"),
    "trials.jsonl": lambda _: log_file.append("trials.jsonl", RECORDS),
}


@pytest.fixture(scope="module")
def model():
    model = relay.compile(lambda x: -x, (torch.ones(1000),))
    model(torch.ones(1000))
    return model


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_the_old_contents_stay(model, tmp_path, monkeypatch, name, is_killed):
    def write():
        # The system refuses to write past the limit, and also kills if its signal is not ignored.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, ROOM))
        with pytest.raises(OSError, match=f"File too large: '{name}'"):
            WRITERS[name](model)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(relay, "load", lambda *_, **__: model)  # loading writes the code out
    log_file.append("given.jsonl", RECORDS)
    if name == "out.npz":
        np.savez(name, old=np.ones(1))
    else:
        log_file.append(name, RECORDS[:1])
    before = (tmp_path / name).read_bytes()
    child = multiprocessing.get_context("fork").Process(target=write)
    child.start()
    child.join(60)
    assert child.exitcode == (-signal.SIGXFSZ if is_killed else 0)
    if is_killed and name == "trials.jsonl":
        assert (tmp_path / name).read_bytes().startswith(before)
    else:
        assert (tmp_path / name).read_bytes() == before
    if not is_killed:
        assert {path.name for path in tmp_path.iterdir()} == {name, "given.jsonl"}
