"""Past each limit, and past the memory that there is, the answer is an error."""

import dataclasses
import subprocess
import textwrap

import pytest
import torch

import relay_frontend as relay
from relay_frontend.runtime import model_file
from tests.helpers import python_running

AUTO = torch.export.Dim.AUTO
PRELUDE = """
import resource, sys
import numpy as np
import relay_frontend as relay

def cap(megabytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), resource.RLIM_INFINITY))

def attempt(function, *args):
    try:
        function(*args)
    except Exception as error:
        print(f"{type(error).__name__}: {error}")
"""


def lines_printed(script, folder):
    command = python_running(PRELUDE + textwrap.dedent(script), without=["torch"])
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_a_call_that_is_too_large_raises_and_the_model_lives_on(tmp_path):
    def save(name, function, x, *axes):
        shapes = (dict.fromkeys(axes, AUTO),)
        relay.compile(function, (x,), dynamic_shapes=shapes).save(tmp_path / name)

    save("static", lambda x: x[:, None] + x, torch.zeros(10**5))
    save("power", lambda x: x.expand([x.shape[0]] * 4) + 1, torch.zeros(5), 0)
    save("sort", lambda x: x.argsort(), torch.zeros(4, 5), 0, 1)
    script = """
        static, power, sort = (relay.load(name, threads=2) for name in ("static", "power", "sort"))
        rows = np.zeros((2, 10**7), np.float32)
        sort(rows[:, :10**5])
        cap(100)
        attempt(static, np.zeros(10**5, np.float32))
        attempt(power, np.zeros(1000, np.float32))
        attempt(power, np.zeros(2**16, np.float32))  # its size would wrap to 0
        cap(300)  # for the result, but not for a heap in each thread
        attempt(sort, rows)
        print(power(np.ones(2, np.float32)).sum(), sort(np.float32([[3, 1, 2]])))
    """
    static, dynamic, wrapping, in_kernel, after = lines_printed(script, tmp_path)
    assert static == "MemoryError: cannot allocate 40,000,000,000 bytes"
    assert dynamic == "MemoryError: cannot allocate 4,000,000,000,000 bytes"
    assert wrapping.startswith("ValueError") and f"may take at most {2**48:,}" in wrapping
    assert in_kernel == "MemoryError: cannot allocate the memory that a kernel needs"
    assert after == "32.0 [[1 2 0]]"


def test_text_past_its_limit_is_refused_in_little_memory(scaling, tmp_path, monkeypatch):
    wordy = dataclasses.replace(scaling, labels=("",) * (model_file.LONGEST_METADATA // 4))
    with pytest.raises(ValueError, match=r"model\.json may have 33,554,432 bytes"):
        model_file.write(wordy, tmp_path / "wordy.tvm")
    monkeypatch.setattr(model_file, "LONGEST_METADATA", 2**40)
    model_file.write(wordy, tmp_path / "wordy.tvm")
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(200 << 20)
    script = """
        from relay_frontend.cli import main
        from schedules.records import log_file
        from topi_ext.language.index_text import parse_index

        sys.stderr = sys.stdout
        cap(64)
        attempt(relay.load, "wordy.tvm")
        attempt(relay.load, "huge")
        attempt(log_file.read, "huge")
        attempt(parse_index, "i0+" * 10**6 + "1", [4])
        attempt(parse_index, "-" * 900 + "i0", [4])
        for option in ("--labels", "--preprocess"):
            main(["compile", "m.pt2", option, "huge", "-o", "m.tvm"])
    """
    causes = ["may have 33,554,432 bytes", "not a topi-ext model", "not a tuning log"]
    causes += ["may have 1000 characters", "nested over 50", *["may have 4,194,304 bytes"] * 2]
    for line, cause in zip(lines_printed(script, tmp_path), causes, strict=True):
        assert cause in line


def test_an_input_or_output_has_at_most_64_axes():
    x = torch.ones([2] + [1] * 63)
    assert torch.equal(relay.compile(lambda x: -x, (x,))(x), -x)
    with pytest.raises(ValueError, match=r"has 65 axes, but .* at most 64"):
        relay.compile(lambda x: -x[None], (x,))
