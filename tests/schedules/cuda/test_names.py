import shutil
import tempfile

import pytest
from tvm import te

import schedules
from schedules.cuda import nvcc
from schedules.targets import parse_target


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_no_name_reaches_the_source_or_a_shell(tmp_path, monkeypatch):
    (folder := tmp_path / '"it\'s" $(here), 目录').mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    rows, target = te.var('n "猫"', "int64"), parse_target("cuda -arch=sm_90")
    x = te.placeholder((rows, 3), name="1 */ слой")
    y = te.compute((3, rows), lambda j, i: x[i, j] + 1, name="y\n#define")
    source = str(schedules.build([x, y], target).module.imports[0].inspect_source("cuda"))
    assert source.isascii() and nvcc.fatbin(source, target)
