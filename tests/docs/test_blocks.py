"""Every fenced block of the manual is run, in its page's order, or is listed with a reason."""

import ast
import contextlib
import json
import platform
import re
import sys
from pathlib import Path

import pytest

from relay_frontend.vision.preprocessing import Preprocessing
from schedules.records import log_file
from tests.docs import pages
from tests.docs.preambles import PREAMBLES
from tests.docs.shell import Shell, commands

pytestmark = pytest.mark.filterwarnings("ignore")

# Budgets, and the remote machine of the tuning page.
SUBSTITUTIONS = {
    "trials=200": "trials=1",
    "trials=50": "trials=1",
    "min(200,": "min(1,",
    "--minutes 10": "--trials 1",
    "TVM_NUM_THREADS=8": "TVM_NUM_THREADS=1",
    "-mcpu=znver4 -num-cores=8": "-num-cores=1",
}
if platform.machine() == "aarch64":  # a fleet that this machine belongs to
    SUBSTITUTIONS |= {
        "x86-64-v4": "neoverse-v1",
        "x86-64-v3": "cortex-a53",
        "x86-64-v2": "generic",
        "(x86_64)": "(aarch64)",
    }
# Blocks, by a line of theirs, of which only the syntax is checked. shell.py lists the commands.
NOT_RUN = {
    "main(*inputs, weights, reserve,": "it is a signature, which tests/shipping's files pin",
}


def substituted(text):
    for old, new in SUBSTITUTIONS.items():
        text = text.replace(old, new)
    return text


def run_python(block, page, names):
    text = substituted(block.text)
    # With the page's name and lines, so that a traceback shows the snippet.
    exec(compile("\n" * (block.line - 1) + text, page, "exec"), names)


def read_json(text):
    """It is a tuning record or image preprocessing, and the real reader takes it."""
    value = json.loads(text)
    if "workload" in value:
        Path("record.jsonl").write_text(json.dumps(value) + "\n")
        assert len(log_file.read("record.jsonl")) == 1
    else:
        Preprocessing.from_json(text)


def assert_was_printed(text, printed):
    """`...` stands for anything, and a measured error for any other."""
    pattern = ".*".join(map(re.escape, text.strip().split("...")))
    pattern = re.sub(r"\d\\\.\de\\-\d\d", r"\\S+", pattern)
    assert re.search(pattern, printed, re.DOTALL), f"{text}\nis not in what was printed:\n{printed}"


@pytest.mark.parametrize("page", [*filter(pages.blocks, pages.PAGES)], ids=pages.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # the command line adds its folder
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with contextlib.ExitStack() as cleanup, Shell(SUBSTITUTIONS) as shell:
        names, printed = {"__name__": "__main__"}, ""
        if preamble := PREAMBLES.get(pages.name(page)):
            names |= preamble(monkeypatch, cleanup)
        for block in pages.blocks(page):
            if any(line in block.text for line in NOT_RUN):
                if block.language == "python":
                    ast.parse(block.text)
            elif block.language == "python":
                run_python(block, page, names)
            elif block.language == "sh":
                for command in commands(block.text):
                    shell.run(command)
            elif block.language == "c":
                Path(re.match(r"/\* (\w+\.c) \*/", block.text)[1]).write_text(block.text)
            elif block.language == "json":
                read_json(block.text)
            elif block.language != "text":  # output, unless it is a picture
                printed += capsys.readouterr().out
                assert_was_printed(substituted(block.text), printed)


def test_nothing_is_listed_that_the_manual_lacks():
    text = "".join(block.text for page in pages.PAGES for block in pages.blocks(page))
    assert not [listed for listed in (*NOT_RUN, *SUBSTITUTIONS) if listed not in text]
    assert set(PREAMBLES) <= set(map(pages.name, pages.PAGES))


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ("curl example.org", pytest.fail.Exception),
        ("topi-ext run model.tvm --no-such-flag", SystemExit),
        ("python -m benchmarks --no-such-flag", SystemExit),
        ("python -m benchmarks no_such_case", AssertionError),
        ("python -m benchmarks.no_such_module", AssertionError),
        ("pip install '.[no-such-extra]'", AssertionError),
        ("make no-such-target", AssertionError),
    ],
)
def test_a_stale_or_unknown_command_fails(command, failure):
    with pytest.raises(failure):
        Shell({}).run(command)
