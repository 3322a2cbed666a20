"""A CPU model on its own runtime, from Python."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import relay_frontend as relay
from relay_frontend.runtime.model import runner_of
from tests.relay_frontend.runtime.test_model import AWKWARD

AUTO = torch.export.Dim.AUTO
WEIGHT = torch.tensor([1.0, 2.0, 3.0])


def saved(folder, name, function, x, *axes):
    shapes = (dict.fromkeys(axes, AUTO),) if axes else None
    relay.compile(function, (x,), dynamic_shapes=shapes).save(folder / name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    saved(folder, "scaling", lambda x: x * WEIGHT, torch.ones(4, 3), 0)
    saved(folder, "static", lambda x: (x + 1, x, x.T.contiguous()), torch.ones(300, 400))
    saved(folder, "cubic", lambda x: x @ x, torch.ones(5, 5), 0, 1)
    return folder


def printed(script, folder):
    prelude = """
        import os, resource, signal, sys, threading, time
        sys.modules["torch"] = None
        import numpy as np
        import relay_frontend as relay
    """
    command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(script)]
    env = os.environ | {"PYTHONPATH": str(Path(relay.__file__).parents[1])}
    result = subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("name", AWKWARD)
def test_any_layout_is_read_rightly_and_left_alone(folder, name):
    x = AWKWARD[name]
    before = x.tolist()
    y = relay.load(folder / "scaling")(x)
    assert type(y) is (torch.Tensor if name.startswith("torch") else np.ndarray)
    assert y.tolist() == (np.reshape(before, (-1, 3)) * WEIGHT.numpy()).tolist()
    assert x.tolist() == before


@pytest.mark.parametrize(
    "keep", [lambda y: y, lambda y: y[1:].T, torch.from_numpy, memoryview, np.from_dlpack]
)
@pytest.mark.parametrize(("name", "shape"), [("static", (300, 400)), ("scaling", (9, 3))])
def test_an_output_that_is_held_in_any_way_never_changes(folder, name, shape, keep):
    model, held = relay.load(folder / name), []
    for number in range(6):
        outputs = model(np.full(shape, number, np.float32))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        held += [(keep(output), np.asarray(keep(output)).copy()) for output in outputs]
    del model, outputs
    gc.collect()
    for output, value in held:
        np.testing.assert_array_equal(np.asarray(output), value)


def test_an_output_may_be_the_next_input_and_is_never_the_input(folder):
    model, x = relay.load(folder / "static"), np.zeros((300, 400), np.float32)
    for _ in range(5):
        following, same, _ = model(x)
        assert not np.shares_memory(same, x) and (same == x).all()
        x = following
    assert (x == 5).all()


@pytest.mark.parametrize(
    ("threads", "streams", "shares"), [(2, 2, [1, 1]), (3, 2, [2, 1]), (1, 3, [1] * 3)]
)
def test_streams_share_out_the_threads_and_keep_calls_apart(folder, threads, streams, shares):
    model = relay.load(folder / "cubic", threads, streams)

    def is_right(number):
        side = 1 + number % 90
        return (model(np.full((side, side), number, np.float32)) == side * number**2).all()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(300)))
    executor = runner_of(model)._native_executor()
    assert [executor._stream(number).threads for number in range(streams)] == shares


@pytest.mark.parametrize("streams", [0, -1, 1.5, True, "2"])
def test_a_bad_number_of_streams_is_named(folder, streams):
    with pytest.raises(ValueError, match="streams must be a whole number"):
        relay.load(folder / "cubic", streams=streams)


def test_a_call_waits_neither_for_another_model_nor_for_another_stream(folder):
    busy, other = relay.load(folder / "cubic", streams=2), relay.load(folder / "cubic")
    stream, x = runner_of(busy)._native_executor()._stream(0), np.ones((2, 2), np.float32)
    entered, may_leave = threading.Event(), threading.Event()
    stream.run = lambda *_: entered.set() or (may_leave.wait(60) and [None])
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(busy, x)
        assert entered.wait(60)
        assert busy(x).sum() == other(x).sum() == 8
        assert not stuck.done()
        may_leave.set()


def test_a_mapped_file_may_be_replaced_by_saving(folder, tmp_path):
    path, x = tmp_path / "m.tvm", torch.ones(2, 3)
    relay.load(folder / "scaling").save(path)
    model = relay.load(path, mmap=True)
    assert str(path) in Path("/proc/self/maps").read_text()
    relay.load(folder / "cubic").save(path)
    assert torch.equal(model(x), x * WEIGHT)
    del model
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.filterwarnings("error")  # Dynamo warns of each part of ctypes that it meets
def test_torch_compile_steps_over_a_call(folder):
    model = relay.load(folder / "scaling")
    compiled = torch.compile(lambda x: model(x + 1) - 1, backend="eager")
    for x in (torch.rand(2, 3), torch.rand(5, 3)):
        torch.testing.assert_close(compiled(x), (x + 1) * WEIGHT - 1)


def test_a_pickle_is_the_file(folder):
    data = pickle.dumps(relay.load(folder / "scaling", 1, 2, mmap=True))
    assert (folder / "scaling").read_bytes() in data
    model = pickle.loads(data)
    assert (runner_of(model).threads, runner_of(model).streams) == (1, 2)
    assert torch.equal(model(torch.ones(1, 3)), WEIGHT[None])


def test_it_needs_none_of_tvm_and_leaves_nothing_behind(folder):
    script = """
        sys.modules["tvm"] = None
        def holdings():
            relay.load("static", threads=3)(np.ones((300, 400), np.float32))
            maps = open("/proc/self/maps").read()
            return [len(os.listdir(f"/proc/self/{x}")) for x in ("task", "fd")], "topi-ext-" in maps
        first = holdings()
        print(all(holdings() == first for _ in range(30)), first[1])
        print("libtvm" in open("/proc/self/maps").read())
    """
    assert printed(script, folder) == ["True", "False", "False"]


def test_ctrl_c_leaves_a_long_call_to_finish_and_the_model_usable(folder):
    script = """
        model, small = relay.load("cubic", threads=1), np.ones((2, 2), np.float32)
        tasks = len(os.listdir("/proc/self/task"))
        model(small)
        def interrupt(*_):
            print(model(small).sum())  # from inside the other call
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        for is_last in (False, True):
            large = np.ones((3000, 3000), np.float32)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                model(large)
            except KeyboardInterrupt:
                print(len(os.listdir("/proc/self/task")) == tasks + 1)  # it still runs
            del large
            if not is_last:
                print(model(small).sum())
    """
    assert printed(script, folder) == ["8.0", "True", "8.0", "8.0", "True"]


def test_forks_and_exits_among_busy_callers(folder):
    script = """
        model, x = relay.load("cubic", threads=4, streams=2), np.ones((200, 200), np.float32)
        def call_for_ever():
            while True:
                model(x)
        for _ in range(3):
            threading.Thread(target=call_for_ever, daemon=True).start()
        for calls in (0, 1, 2) * 4:
            if (child := os.fork()) == 0:
                sys.exit(any(model(x).sum() != 200**3 for _ in range(calls)))
            print(os.waitpid(child, 0)[1])
    """
    assert printed(script, folder) == ["0"] * 12


def test_with_any_address_space_there_is_an_answer_or_a_memory_error(folder):
    script = """
        relay.load("scaling")
        x = np.ones((1000, 1000), np.float32)
        for kilobytes in (*range(0, 2000, 100), *range(2000, 150_000, 6000)):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (kilobytes << 10), -1))
                try:
                    os._exit(0 if relay.load("cubic", threads=2)(x)[-1, -1] == 1000 else 2)
                except MemoryError:
                    os._exit(7)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert set(printed(script, folder)) == {"0", "7"}


def test_a_callers_float_mode_changes_no_result_and_is_kept(folder):
    model, tiny = relay.load(folder / "scaling"), np.full((50_000, 3), 1e-40, np.float32)
    expected = tiny * WEIGHT.numpy()
    model(tiny)
    try:
        torch.set_flush_denormal(True)
        result, flushed = model(tiny), (tiny * 2).tobytes()
    finally:
        torch.set_flush_denormal(False)
    assert result.tobytes() == expected.tobytes() and not any(flushed)
