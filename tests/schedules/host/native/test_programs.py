"""The header and a model's file, as the programs that embed them use them."""

import dataclasses
import functools
import json
import os
import re

import pytest

from relay_frontend.runtime import model_file
from relay_frontend.runtime.model import runner_of
from schedules.host.native import building
from tests.schedules.host.native.programs import (
    HERE,
    SANITIZERS,
    WARNINGS,
    Fussy,
    Static,
    Symbolic,
    driver,
    needs_zig,
    opened,
    output_of,
    subject,
)


def assert_passes(scenario, build, *kinds):
    paths = [subject(kind).path(build) for kind in kinds]
    given = b"".join(subject(kind).request() for kind in kinds)
    assert output_of(*driver(build), scenario, *paths, given=given) == b"passed\n"


@pytest.mark.parametrize("build", SANITIZERS)
@pytest.mark.parametrize(
    "scenario",
    [
        "nulls",
        "aside",
        "two_models",
        "close_first",
        "side_by_side",
        "one_context",
        "rounding_mode",
    ],
)
def test_scenario(scenario, build):
    assert_passes(scenario, build, Static, Symbolic)


@pytest.mark.parametrize(
    "scenario", ["forks", "little_memory", "no_memory_in_a_new_thread", "idle", "no_growth"]
)
def test_resources(scenario):
    """A sanitizer has memory and threads of its own, and locks that a fork can leave held."""
    assert_passes(scenario, "plain", Static)


@pytest.mark.parametrize("build", ["plain", "address"])
def test_damage_anywhere_is_refused(build):
    given = subject(Symbolic).request()
    assert output_of(*driver(build), "damage", subject(Symbolic).path(), given=given) == b"passed\n"


def test_what_is_no_model_for_c_is_refused(tmp_path):
    artifact = runner_of(subject(Symbolic).model).artifact
    whole = subject(Symbolic).path().read_bytes()
    model_file.write(dataclasses.replace(artifact, has_runtime=False), tmp_path / "old")
    (tmp_path / "later").write_bytes(whole.replace(b"format=0002", b"format=0003"))
    (tmp_path / "text").write_text("not a model")
    (tmp_path / "empty").touch()
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "old": "format version 1, which only Python runs",
        "later": "upgrade topi_ext.h",
        "text": "not a topi-ext model",
        "empty": "it is empty",
        "folder": "not a plain file",
        "pipe": "not a plain file",
        "missing": "No such file",
    }
    lines = opened(driver("address"), *(tmp_path / name for name in causes))
    for line, (name, cause) in zip(lines, causes.items(), strict=True):
        assert line.startswith(f"cannot load {tmp_path / name}: ") and cause in line


def test_the_description_is_the_models_json():
    (line,) = opened(driver("address"), subject(Symbolic).path())
    assert [entry["name"] for entry in json.loads(line)["signature"]["inputs"]] == ["x", "y"]


@pytest.mark.parametrize(
    "compilers",
    [("cc -std=c99", "cc -std=c99"), ("c++ -std=c++11 -xc++", "cc"), ("c++ -std=c++20 -xc++",) * 2],
    ids=["c99", "mixed", "c++"],
)
def test_the_header_is_strict_and_its_error_is_shared(compilers, tmp_path):
    flags = ["-O2", "-pedantic", *WARNINGS, f"-I{building.INCLUDE}", "-c", HERE / "two_units.c"]
    for compiler, name in zip(compilers, ("FIRST", "SECOND")):
        output_of(*compiler.split(), *flags, f"-D{name}", "-o", f"{name}.o", cwd=tmp_path)
    output_of("cc", "FIRST.o", "SECOND.o", "-ldl", cwd=tmp_path)
    assert output_of(tmp_path / "a.out").startswith(b"cannot load no such model: No such file")


@needs_zig
@pytest.mark.parametrize("architecture", building.ARCHITECTURES)
def test_the_runtime_builds_with_no_warning(architecture, tmp_path):
    """The sanitizers' builds show the same of the system's compiler."""
    for source in building.SOURCES.glob("*.c"):
        flags = [*building.FLAGS, "-O0", "-Werror", "-c", source, "-o", tmp_path / "out.o"]
        output_of(*building._compiler(architecture), *flags)


@pytest.fixture(params=[Static, Symbolic, Fussy])
def library(request, tmp_path):
    path = tmp_path / "library.so"
    path.write_bytes(runner_of(subject(request.param).model).artifact.library)
    return path


def test_a_library_asks_for_the_c_library_alone(library):
    listing = output_of("readelf", "-W", "--dynamic", library).decode()
    needed = set(re.findall(r"Shared library: \[(.+)\]", listing))
    assert "libc.so.6" in needed and "VERNEED" not in listing
    assert needed <= {"libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2"}


def symbols_of(path):
    return output_of("readelf", "-W", "--dyn-syms", path).decode()


@functools.cache
def in_the_oldest_glibc():
    """Each later release still exports a function under the version that first had it."""
    names = set()
    for library in ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2"):
        listing = symbols_of(output_of("cc", f"-print-file-name={library}").decode().strip())
        versions = re.findall(r"\d (\w+)@@?GLIBC_2\.(\d+)", listing)
        names |= {name for name, minor in versions if int(minor) <= 17}
    return names


def test_a_library_uses_only_what_the_oldest_glibc_has(library):
    names = set(re.findall(r"GLOBAL +DEFAULT +UND (\w+)", symbols_of(library)))
    assert "malloc" in names and names - in_the_oldest_glibc() == set()
