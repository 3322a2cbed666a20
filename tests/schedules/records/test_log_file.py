"""Logs as editors, kills and other tools leave them."""

import json
import threading

import pytest

from relay_frontend import cli
from schedules.records import log_file
from schedules.records.record import Status, winner

OLD_AUTOTVM = json.dumps(
    {
        "input": ["llvm -keys=cpu", "conv2d_NCHWc.x86", [], {}],
        "config": {"index": 3, "entity": []},
        "result": [[0.001], 0, 1.5, 1.6e9],
        "version": 0.2,
    }
)


@pytest.fixture
def records(task, record):
    return [record(task, {"product.rows": rows}, Status.TRIAL) for rows in (1, 2, 3)]


@pytest.fixture
def lines(records):
    return [record.to_json() for record in records]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("start", "between", "end"),
    [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("\n", "\n\n \t\n", "\n\n"), ("", "\n\ufeff", "")],
)
def test_marks_and_line_ends_change_nothing(log, records, lines, start, between, end):
    log.write_bytes((start + between.join(lines) + end).encode())
    assert log_file.read(log) == records


def test_a_cut_off_last_line_spoils_no_other(log, records, lines):
    log.write_text(f"{lines[0]}\n{lines[1][:70]}")
    with pytest.warns(UserWarning, match="line 2: it is cut off"):
        assert log_file.read(log) == records[:1]
    log_file.append(log, records[2:])
    with pytest.warns(UserWarning, match="line 2: it is cut off"):
        assert log_file.read(log) == records[::2]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (b"\xff\xfe\x00", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[1]", "not a JSON object"),
        (b" " * (log_file.LONGEST_LINE + 9) + b"{}", "longer than 1,048,576"),
        (OLD_AUTOTVM.encode(), "old AutoTVM"),
        ({"version": 2}, "version is 2"),
        ({"seconds": float("nan")}, '"seconds" cannot be nan'),
        ({"default_seconds": 0}, '"default_seconds" cannot be 0'),
        ({"knobs": {"rows": [1]}}, '"knobs" cannot be'),
        ({"workload": {"operands": [3]}}, r'"workload.operands\[0\]" cannot be 3'),
        ({"workload": {"operands": [], "steps": [["a", [], 7]]}}, r'\[0\]\[2\]" cannot be 7'),
        ({"workload": {}}, '"workload.operands" is missing'),
        ({"seconds": None}, '"seconds" cannot be None, for its status is "trial"'),
        ({"time": 10**400}, '"time" cannot be 1000'),
        ({"threads": True}, '"threads" cannot be True'),
        ({"status": []}, '"status" cannot be'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_line_is_numbered_and_skipped(log, records, lines, damage, cause):
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(lines[1]) | damage).encode()
    log.write_bytes(b"\n".join([lines[0].encode(), damage, lines[2].encode()]))
    with pytest.warns(UserWarning, match=f"skipped line 2: .*{cause}"):
        assert log_file.read(log) == records[::2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{OLD_AUTOTVM}\n", "old AutoTVM"),
        ("a,b\n1,2\n", "not a tuning log"),
        ('{\n "a": 1\n}\n', "not a tuning log"),
        ("PK\x03\x04\n{\x00\n", "not a tuning log"),
    ],
)
def test_another_kind_of_file_is_named(log, text, cause):
    log.write_text(text)
    with pytest.raises(ValueError, match=cause):
        log_file.read(log)


def test_only_standing_confirmed_winners_apply(task, record):
    lucky = record(task, {"a": 1}, Status.TRIAL, seconds=1e-6)
    slower = record(task, {"a": 2}, seconds=3e-4)
    good, better = record(task, {"a": 3}), record(task, {"a": 4}, seconds=5e-5)
    overturned = record(task, {"a": 4}, Status.REJECTED, time=1.8e9)
    assert winner([lucky, slower]) is None
    assert winner([lucky, slower, good, better]) == better
    assert winner([overturned, good, better]) == good


def test_the_log_command_shows_merges_and_cuts_down(tmp_path, task, record, records, capsys):
    first, second, best = tmp_path / "a.jsonl", tmp_path / "b.jsonl", record(task, {"a": 1})
    log_file.append(first, records)
    log_file.append(second, [records[0], best])
    assert cli.main(["log", str(first), str(second)]) == 0
    assert "2.00x" in capsys.readouterr().out
    assert cli.main(["log", str(first), str(second), "-o", str(first)]) == 0
    assert log_file.read(first) == [*records, best]
    assert cli.main(["log", str(first), "--best", "-o", str(first)]) == 0
    assert log_file.read(first) == [best]


def test_a_log_does_not_say_how_often_a_model_calls_a_kernel(log, task, record, capsys):
    log_file.append(log, [record(task, {"a": 1})])
    assert cli.main(["log", str(log)]) == 0
    _, heading, row, blank, _ = capsys.readouterr().out.splitlines()
    assert heading.split()[:3] == ["kernel", "trials", "failed"]
    assert (row.split()[-5:], blank) == (["0", "0", "200.0", "100.0", "2.00x"], "")


@pytest.mark.parametrize("options", [[], ["--best"]])
def test_the_output_keeps_its_own_records(tmp_path, task, record, records, lines, options):
    given, output, best = tmp_path / "a.jsonl", tmp_path / "b.jsonl", record(task, {"a": 1})
    noted = [line.replace("{", '{"note": "größe", ', 1) for line in (*lines, best.to_json())]
    given.write_text(noted[-1], "utf-8")
    output.write_text("\n".join([*noted[:-1], lines[0][:70]]), "utf-8")
    for _ in range(2):
        assert cli.main(["log", str(given), *options, "-o", str(output)]) == 0
        assert output.read_text("utf-8").splitlines() == noted


@pytest.mark.parametrize("options", [[], ["--best"]])
def test_a_log_may_be_rewritten_while_a_job_appends(log, task, record, options):
    winners = [record(task, {}, key=task.key._replace(threads=n)) for n in range(1, 101)]
    log_file.append(log, [])
    job = threading.Thread(target=lambda: [log_file.append(log, [one]) for one in winners])
    job.start()
    while job.is_alive():
        assert cli.main(["log", str(log), *options, "-o", str(log)]) == 0
    assert log_file.read(log) == winners


@pytest.mark.parametrize("line", ["# notes", OLD_AUTOTVM, '{"version": 2}', '{"version": 1,}'])
def test_a_line_that_is_no_record_is_not_lost(log, lines, capsys, line):
    log.write_text(text := f"{lines[0]}\n{line}\n")
    assert cli.main(["log", str(log), "-o", str(log)]) == 1
    assert "would lose its line 2" in capsys.readouterr().err
    assert log.read_text() == text


@pytest.mark.parametrize("text", ['{"version": 2}\n', "notes\n"])
def test_the_log_command_replaces_nothing_that_it_cannot_read(tmp_path, records, text):
    log, other = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    log_file.append(log, records)
    other.write_text(text)
    assert cli.main(["log", str(log), "-o", str(other)]) == 1
    assert other.read_text() == text
