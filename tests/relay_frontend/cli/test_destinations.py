"""No command writes over its inputs, its other outputs or a file of another kind."""

import os
import stat
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.pytorch.functional import cache
from relay_frontend.runtime import model_file
from relay_frontend.runtime.model import runner_of
from schedules.host import destinations
from schedules.host.atomic_write import atomic_write

TUNE = ["tune", "mine:net", "--trials", "1"]
NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture(scope="module")
def model():
    return relay.compile(torch.neg, (torch.ones(3),))


@pytest.fixture
def folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    model.save("m.tvm")
    Path("mine.py").write_text("import torch\nnet = torch.nn.ReLU()\n")
    Path("settings.json").write_text('{"version": 1, "theme": "dark"}')
    Path("log.svg").write_text('{"version": 1, "name": "cut')
    Path("link.tvm").symlink_to("mine.py")
    Path("dangling.svg").symlink_to("new.jsonl")
    torch.save({}, "weights.npz")
    Image.new("L", (2, 2)).save("photo.png")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", "mine:net", "-o", "mine.py"], "not a compiled model"),
        (["compile", "mine:net", "-o", "link.tvm"], "not a compiled model"),
        (["compile", "mine:net", "-o", "weights.npz"], "not a compiled model"),
        (["compile", "mine:net", "-o", "0-import.txt", "--dump-ir", "."], "its own"),
        (["compile", "mine:net", "-o", "ir", "--dump-ir", "ir"], "its own"),
        (["run", "m.tvm", "-o", "weights.npz"], "not a NumPy file"),
        (["run", "m.tvm", "-o", "photo.png"], "not a NumPy file"),
        (["run", "m.tvm", "--draw", "log.svg"], "not a picture"),
        (["run", "m.tvm", "-o", "new.png", "--draw", "./new.png"], "are one file"),
        ([*TUNE, "-o", "k.svg", "--plot", "k.svg"], "are one file"),
        ([*TUNE, "-o", "new.jsonl", "--plot", "dangling.svg"], "are one file"),
        ([*TUNE, "-o", "new.jsonl", "--plot", "log.svg"], "not a picture"),
        ([*TUNE, "-o", "new.jsonl", "--plot", "photo.png", "--weights", "photo.png"], "replace"),
        ([*TUNE, "-o", "mine.py"], "not a tuning log"),
        ([*TUNE, "-o", "settings.json"], "cannot append to settings.json"),
        (["log", "log.svg", "-o", "settings.json"], "would lose its line 1"),
        (["log", "log.svg", "-o", "m.tvm"], "not a tuning log"),
    ],
)
def test_every_file_stays(folder, capsys, arguments, message):
    def contents():
        return {path.name: path.read_bytes() for path in folder.iterdir() if path.exists()}

    before = contents()
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert contents() == before


def test_a_file_of_the_same_kind_may_be_replaced(folder):
    Path("cut.tvm").write_bytes(Path("m.tvm").read_bytes()[:100])
    Path("empty").touch()
    np.save("x.npy", np.ones(1))
    np.savez("x.npz", np.ones(1))
    plots = ["p.svg", "p.svgz", "p.pdf", "p.eps", "p.jpg"]
    for name in plots:
        Figure().savefig(name)
    for kind, names in [
        (model_file.KIND, ["m.tvm", "cut.tvm"]),
        (destinations.ARRAYS, ["x.npy", "x.npz"]),
        (destinations.PICTURE, ["photo.png", *plots]),
    ]:
        assert all(kind.is_in(Path(name)) for name in names)
        destinations.check([(Path(name), kind) for name in [*names, "empty"]])


def test_a_dump_of_ir_replaces_only_another(tmp_path):
    for _ in range(2):
        relay.compile(torch.neg, (torch.ones(3),), dump_ir=tmp_path)
    dump = IrDump(tmp_path)
    for path in sorted(tmp_path.glob("*.txt"), key=lambda path: int(path.name.partition("-")[0])):
        dump(path.stem.partition("-")[2], "notes")
        assert path.read_text() == "notes"
    with pytest.raises(ValueError, match="not a dump of IR"):
        IrDump(tmp_path)("import", "")
    (tmp_path / "0-link.txt").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match="it is a link"):
        IrDump(tmp_path)("link", "")


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o755])
def test_a_draft_is_never_wider_than_the_file_that_it_replaces(tmp_path, mode):
    (path := tmp_path / "m.tvm").touch()
    path.chmod(mode)
    with atomic_write(path) as draft:
        assert not mode_of(draft.fileno()) & ~mode
    assert mode_of(path) == mode


@as_root
def test_a_replaced_file_keeps_its_owner_and_group(tmp_path, model):
    (path := tmp_path / "m.tvm").touch(0o640)
    os.chown(path, NOBODY, NOBODY)
    model.save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (NOBODY, NOBODY)


def test_a_replaced_file_keeps_its_access_list(tmp_path, model):
    # Linux's version 2: the owner and one other user may read, and the file's group may not.
    entries = [(1, 6, -1), (2, 4, NOBODY), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (path := tmp_path / "m.tvm").touch()
    try:
        os.setxattr(path, "system.posix_acl_access", listed)
    except OSError:
        pytest.skip("this file system has no access lists")
    model.save(path)
    assert os.getxattr(path, "system.posix_acl_access") == listed


@pytest.mark.parametrize("how", [pytest.param("owner", marks=as_root), "mode", "link", "pipe"])
def test_the_cache_loads_only_what_no_one_else_could_write(tmp_path, monkeypatch, model, how):
    artifact = runner_of(model).artifact

    def is_built():
        builds = []
        cache.model("neg", "", torch.device("cpu"), 1, lambda: builds.append(model) or artifact)
        return bool(builds)

    monkeypatch.setenv("TOPI_EXT_CACHE_DIR", str(tmp_path))
    assert (is_built(), is_built()) == (True, False)
    (entry,) = tmp_path.iterdir()
    if how == "owner":
        os.chown(entry, NOBODY, NOBODY)
    elif how == "mode":
        entry.chmod(0o666)
    elif how == "link":
        entry.symlink_to(entry.rename(tmp_path / "other"))
    else:
        entry.unlink()
        os.mkfifo(entry)
    assert (is_built(), is_built()) == (True, False)
    assert not entry.is_symlink()
