"""Files that earlier releases wrote must open. If one does not, change the code, not the file."""

import warnings

import pytest

from relay_frontend.runtime import model_file
from schedules.planning.options import BuildOptions
from schedules.planning.planner import plan
from schedules.records import log_file
from schedules.records import record as records
from schedules.records.history import History
from tests.shipping import stored
from tests.shipping.emulation import needs_aarch64, python_on_aarch64
from tests.shipping.fixtures.recipe import tuning_tasks

WITH_LOGS = [folder for folder in stored.FOLDERS if (folder / "tuning.jsonl").exists()]
each_version = pytest.mark.parametrize("folder", stored.FOLDERS, ids=lambda folder: folder.name)


def test_each_version_has_its_files():
    for folders, latest in (
        (stored.FOLDERS, model_file.FORMAT_VERSION),
        (WITH_LOGS, records.VERSION),
    ):
        assert [f.name for f in folders] == [f"version-{n + 1}" for n in range(latest)]


@each_version
def test_sizes_faults_and_nests(folder):
    stored.check_nested(folder)


@each_version
def test_photograph_labels_and_profile(folder):
    assert "in 3 kernels" in stored.check_classifier(folder, "--profile")


@needs_aarch64
def test_on_aarch64():
    checked = python_on_aarch64("cortex-a53", "-m", "tests.shipping.stored").split()
    assert checked == [folder.name for folder in stored.FOLDERS]


@pytest.mark.parametrize("folder", WITH_LOGS, ids=lambda folder: folder.name)
def test_the_log_is_read_whole_and_applies(folder):
    path = folder / "tuning.jsonl"
    with warnings.catch_warnings(action="error"):
        assert len(list(log_file.read(path))) == len(path.read_text().splitlines())
    history = History.of(path)
    plans = [plan(task.workload, BuildOptions(task.target, history)) for task in tuning_tasks()]
    assert [each.is_tuned for each in plans] == [True, True]
    assert any(
        record.knobs and record.knobs.items() & each.knobs.items()
        for record in history.best.values()
        for each in plans
    )
