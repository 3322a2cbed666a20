import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from relay_frontend.cli import main
from tests.relay_frontend.cli.running.samples import (
    COLOURS,
    album,
    flashes,
    lines_in,
    photograph,
    played,
    refusal,
    run,
    started,
    video,
    winners,
)

RESULTS = Path("r.jsonl")


def test_a_file_cut_anywhere_is_finished_to_the_same_bytes():
    album(2)
    video("in/0001.mp4", flashes(3))
    Path("in/0000.jpg").write_text("damaged")
    run("colours", "in", status=1)
    whole = RESULTS.read_bytes()
    ends = [place + 1 for place, byte in enumerate(whole) if byte == ord("\n")]
    for length in [0, 1, 30, *(end + more for end in ends for more in (-2, -1, 0, 5))]:
        RESULTS.write_bytes(whole[:length])
        run("colours", "in", status=1)
        assert RESULTS.read_bytes() == whole, length
    RESULTS.write_bytes(whole[: ends[1] + 20] + bytes(100))  # as a power cut leaves it
    run("colours", "in", status=1)
    assert RESULTS.read_bytes() == whole


def test_a_file_that_an_editor_saved_resumes():
    names = album(3)
    run("colours", *names[:2])
    RESULTS.write_bytes(b"\xef\xbb\xbf" + RESULTS.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert main(["run", "colours.tvm", "-i", "in", "-o", "r.jsonl"]) == 0
    assert RESULTS.read_bytes().count(b'"input"') == 3


@pytest.mark.parametrize("way", ["absolute", "link", "moved"])
def test_another_way_to_the_same_inputs_does_none_twice(way):
    album(2)
    video("in/v.mp4", flashes(4))
    run("colours", "in")
    RESULTS.write_text("".join(RESULTS.read_text().splitlines(keepends=True)[:4]))
    (os.rename if way == "moved" else os.symlink)("in", "other")
    for _ in range(2):
        lines = run("colours", os.path.abspath("in") if way == "absolute" else "other")
        assert [line.get("frame") for line in lines] == [None, None, 0, 1, 2, 3]


def test_new_and_mended_files_are_done_and_a_changed_one_is_refused(capsys):
    names = album(2)
    Path("in/0.png").write_text("half copied")
    run("colours", "in", status=1)
    photograph("in/0.png", "blue")
    photograph("in/new.png", "blue")
    lines = run("colours", "in")
    assert [line["input"] for line in lines] == [*names, "in/0.png", "in/new.png"]
    assert "2 were done before" in capsys.readouterr().err
    photograph(names[0], "lime")
    assert "it has changed" in refusal(capsys, "colours.tvm", "-i", "in", "-o", "r.jsonl")


def test_a_scan_that_differs_only_in_its_middle_is_another_input(capsys):
    def scan(name, level):
        pixels = np.zeros((300, 300, 3), np.uint8)
        pixels[100:200] = level
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(name)

    scan("in/first/scan.tif", 1)
    run("blue", "in")
    scan("in/first/scan.tif", 2)
    assert "it has changed" in refusal(capsys, "blue.tvm", "-i", "in", "-o", "r.jsonl")
    os.remove("in/first/scan.tif")
    scan("in/second/scan.tif", 3)
    assert [line["outputs"]["output"]["max"] for line in run("blue", "in")] == [1, 3]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("colours", "unnamed.tvm", "the results of another model"),
        ("colours", "colours.tvm --print-top 2", "no --print-top, but this run has --print-top 2"),
        ("lamps --min-score 0", "lamps.tvm", "with --min-score 0.0, but this run has none"),
    ],
)
def test_another_runs_results_are_refused(capsys, first, second, message):
    model, *options = first.split()
    run(model, album(2)[0], *options)
    with RESULTS.open("a") as file:
        file.write('{"input": "to')
    assert message in refusal(capsys, *second.split(), "-i", "in", "-o", "r.jsonl")


@pytest.mark.parametrize(
    "contents",
    [
        b"notes",
        b'{"input": "a question", "output": "its answer"}',
        b'{"input": "a question"}\n',
        b'{"input": "one"} {"input": "two"}',
        b'{\n  "input": "a"\n}\n',
        b"[1]\n",
        b"\x89PNG\r\n\x1a\n\xff",
        bytes(100),
        b"[" * 100_000,
    ],
    ids=lambda contents: repr(contents[:24]),
)
def test_a_file_of_another_kind_is_refused(capsys, contents):
    album(1)
    RESULTS.write_bytes(contents)
    assert "line 1 is not a result" in refusal(capsys, "colours.tvm", "-i", "in", "-o", "r.jsonl")


def test_two_runs_cannot_share_a_file(capsys):
    album(1)
    with RESULTS.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "another run" in refusal(capsys, "colours.tvm", "-i", "in", "-o", "r.jsonl")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("source", ["in", "in.mp4"])
def test_a_stopped_run_loses_and_repeats_nothing(source, stop):
    count, drawn = 120, source.replace("in", "out")
    album(count) if source == "in" else video(source, flashes(count))
    with started("maps.tvm", "-i", source, "-o", "r.jsonl", "--draw", drawn) as process:
        while process.poll() is None and not (RESULTS.exists() and RESULTS.stat().st_size):
            time.sleep(0.001)
        process.send_signal(stop)
        said = process.stderr.read()
    if stop == signal.SIGINT:
        assert (process.returncode, said) == (130, b"topi-ext: interrupted\n")
        assert len(lines_in()) < count and not [*Path().rglob(".*")]
    lines = run("maps", source, "--draw", drawn)
    assert [line["outputs"]["out"]["classes"][0]["label"] for line in lines] == [*COLOURS] * 40
    assert len(os.listdir(drawn) if source == "in" else played(drawn)) == count
    assert not [*Path().rglob(".*")]


def test_it_stops_in_silence_when_its_reader_leaves():
    album(400)  # more than a pipe holds
    Path("in/z.png").write_text("this would be reported")
    with started("colours.tvm", "-i", "in", stdout=subprocess.PIPE) as process:
        assert b'"in/0000.png"' in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_shows_a_bar(monkeypatch, capsys):
    album(3)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert winners(run("colours", "in")) == [*COLOURS]
    assert "%|" in capsys.readouterr().err
