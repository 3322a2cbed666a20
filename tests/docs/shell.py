"""Runs the manual's shell commands, and checks those that a quick test cannot run."""

import argparse
import contextlib
import importlib.util
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from unittest import mock

import hypothesis
import pytest
from packaging.requirements import Requirement
from tvm import rpc
from tvm.rpc import Server
from tvm.rpc.tracker import Tracker

from relay_frontend import cli
from tests.docs.pages import ROOT

LOOPBACK = "127.0.0.1"


def commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        for command in re.sub(r"(^|\s)#.*", "", line).split("&&"):
            if command.strip():
                yield " ".join(command.split())


def check_make(command):
    targets = re.findall(r"^(\S+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(command.split()[1:]) <= set(targets)


def check_pip(command):
    """Each is this project with extras that it has, or a package that the project names."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    known = {Requirement(text).name for texts in extras.values() for text in texts}
    for word in shlex.split(command)[2:]:
        wanted = Requirement(re.sub(r"^\.", project["name"], word))
        assert wanted.name in {*known, "nvidia-cuda-runtime"} and wanted.extras <= set(extras)


class _ParsedError(Exception):
    """Stops a script once it has read its arguments."""


def check_module(command):
    """The module exists and, if it has a parser, that takes the arguments."""
    module, *arguments = shlex.split(command)[2:]
    spec = importlib.util.find_spec(module)
    assert spec, f"there is no module {module}"
    if spec.submodule_search_locations:
        spec = importlib.util.find_spec(f"{module}.__main__")
    source = Path(spec.origin).read_text()
    assert "__main__" in source
    if "parse_args" not in source or not arguments:
        assert "sys.argv" in source or not arguments
        return
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parsed = parse(parser, arguments)
        if cases := parser.get_default("cases"):
            assert all(case in cases or ":" in case for case in parsed.cases)
        raise _ParsedError

    with mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop):
        with pytest.raises(_ParsedError):
            _main(module)


def check_pytest(command):
    paths = [word for word in shlex.split(command) if word.startswith("tests")]
    assert paths and all((ROOT / path).exists() for path in paths)
    for profile in re.findall(r"--hypothesis-profile (\w+)", command):
        assert hypothesis.settings.get_profile(profile)


def check_kit(command):
    assert command in ("tar xf kit.tar.gz", "cd kit")


# How a command begins: why it is not run, and what is checked instead.
NOT_RUN = {
    "make ": ("installs packages, or runs these tests", check_make),
    "pip install ": ("needs an index; tests/shipping installs the wheel", check_pip),
    "python -m benchmarks": ("takes minutes, and other engines or a GPU", check_module),
    "python -m tests.": ("takes minutes, or rewrites a file of the tests", check_module),
    "python -m pytest ": ("runs other tests, at length", check_pytest),
    "tar xf kit": (
        "unpacks the benchmarks' kit, as tests/schedules/cuda/test_kit.py does",
        check_kit,
    ),
    "cd kit": ("enters that kit", check_kit),
}


def check_instead(command):
    """Whether the command is one of `NOT_RUN`, which has then passed its check."""
    for start, (_, check) in NOT_RUN.items():
        if command.startswith(start):
            check(command)
            return True
    return False


def _printed_by(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli.main(list(arguments)) == 0
    return printed.getvalue()


def _main(module):
    runpy.run_module(module, run_name="__main__")


class Shell(contextlib.ExitStack):
    """Runs commands in this process, which spares each its imports. Closing stops its servers."""

    def __init__(self, substitutions):
        super().__init__()
        self._substitutions, self._tracker = dict(substitutions), None

    def run(self, command):
        if check_instead(command):
            return
        if command.startswith("topi-ext "):
            cli._parser().parse_args(shlex.split(command)[1:])  # as it is written, too
        for old, new in self._substitutions.items():
            command = command.replace(old, new)
        words, variables = shlex.split(command), {}
        while "=" in words[0]:
            variables.update([words.pop(0).split("=", 1)])
        with mock.patch.dict(os.environ, variables):
            match words:
                case ["topi-ext", *arguments]:
                    assert cli.main([*arguments, "--traceback"]) == 0, command
                case ["echo", *_]:
                    subprocess.run(command, shell=True, check=True)
                case ["cc", *_]:
                    include = _printed_by("include-dir").strip()
                    words = [word.replace("$(topi-ext include-dir)", include) for word in words]
                    subprocess.run([*words, "-Wall", "-Wextra", "-Werror"], check=True)
                case ["./app"]:
                    print(subprocess.check_output(words, env={}, text=True))
                case ["python", "-m", "tvm.exec.rpc_tracker" | "tvm.exec.rpc_server", *_]:
                    self._start_in_background(words[2:])
                case _:
                    pytest.fail(f"teach Shell to run this, or list it in NOT_RUN: {command}")

    def _start_in_background(self, argv):
        with (
            mock.patch.object(sys, "argv", argv),
            mock.patch("logging.basicConfig"),
            mock.patch("tvm.rpc.tracker.Tracker", self._start_tracker),
            mock.patch("tvm.rpc.Server", self._start_server),
        ):
            _main(argv[0])

    def _start_tracker(self, host, port, **_):
        """On whichever port is free, which later commands are given in place of the manual's."""
        assert host == LOOPBACK
        self._tracker = Tracker(host, 19500, 19600, silent=True)
        self.callback(self._tracker.terminate)
        self._substitutions[f"{host}:{port}"] = f"{host}:{self._tracker.port}"
        return mock.Mock()  # whose process the script need not wait for

    def _start_server(self, host, *_, **options):
        assert host == LOOPBACK and options["tracker_addr"] == (LOOPBACK, self._tracker.port)
        self.callback(Server(host, 19600, 19700, **options | {"silent": True}).terminate)
        client, deadline = rpc.connect_tracker(*options["tracker_addr"]), time.monotonic() + 60
        while not client.summary()["server_info"]:
            assert time.monotonic() < deadline, "the server did not reach the tracker"
            time.sleep(0.05)
        return mock.Mock()
