import dataclasses
import gc
import pickle
import subprocess
import sys
import tempfile
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import tvm_ffi

from relay_frontend.runtime import arrays
from relay_frontend.runtime.model import Model, load, runner_of

X = np.arange(12, dtype=np.float32).reshape(4, 3)
WEIGHT = np.array([1, 2, 3], np.float32)


def placed(offset):
    array = arrays.empty((X.nbytes + offset,), np.uint8)[offset:].view(np.float32).reshape(X.shape)
    array[...] = X
    return array


def read_only():
    array = placed(0)
    array.flags.writeable = False
    return array


AWKWARD = {
    "aligned": placed(0),
    "misaligned": placed(4),
    "misaligned by a byte": placed(1),
    "read-only": read_only(),
    "column-major": np.asfortranarray(X),
    "reversed": X[::-1],
    "broadcast": np.broadcast_to(X[1], (4, 3)),
    "big-endian": X.astype(">f4"),
    "one strided row": placed(0)[::4],
    "no rows": X[:0],
    "torch, no rows": torch.empty(0, 3),
    "torch, transposed": torch.tensor(X.T.copy()).T,
    "torch, negated view": torch._neg_view(torch.tensor(X)),
    "torch, needs gradients": torch.nn.Parameter(torch.tensor(X)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_any_layout_is_read_rightly_and_left_alone(scaling, fine, name):
    x = AWKWARD[name]
    before = x.tolist()
    y = Model(scaling)(x, fine)
    assert type(y) is (torch.Tensor if name.startswith("torch") else np.ndarray)
    assert y.shape == x.shape
    assert y.tolist() == (np.reshape(before, (-1, 3)) * WEIGHT).tolist()
    assert x.tolist() == before


def test_outputs_are_the_callers(scaling, fine):
    model = Model(scaling)
    first = model(X, fine)
    first += 1
    model(-X, fine)
    del model
    np.testing.assert_array_equal(first, X * WEIGHT + 1)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (X.T, ValueError, r"'x' must have shape \(n, 3\), got \(3, 4\)"),
        (X[0], ValueError, r"got \(3,\)"),
        (X.astype(np.float64), TypeError, "'x' must have dtype float32, got float64"),
        (torch.ones(4, 3, dtype=torch.bfloat16), TypeError, "got bfloat16"),
        (X.tolist(), TypeError, "'x' must be a NumPy array or a torch tensor, got a list"),
    ],
)
def test_bad_input_is_named(scaling, fine, x, error, message):
    with pytest.raises(error, match=message):
        Model(scaling)(x, fine)


def test_a_kernels_fault_is_raised_and_the_model_lives_on(scaling, fine):
    model = Model(scaling)
    with pytest.raises(ValueError, match=r"^box 0 has the batch index -7 \{of a few\}$"):
        model(X, np.array([0, -7]))
    np.testing.assert_array_equal(model(status=fine, x=X), X * WEIGHT)


def test_threads_share_models_whose_kernels_have_one_name(scaling, shifting, fine):
    scale, shift = Model(scaling, threads=2), Model(shifting, threads=1)

    def right(i):
        x = np.full((i % 7, 3), i, np.float32)
        return (scale(x, fine) == x * WEIGHT).all() and (shift(x, fine) == x + WEIGHT).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(right, range(400)))


def test_a_dropped_model_leaves_nothing(scaling, fine, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = Model(dataclasses.replace(scaling, weights=(WEIGHT[::-1],)))
    model(X, fine)
    weight = weakref.ref(runner_of(model).artifact.weights[0])
    assert not list(tmp_path.iterdir())
    assert str(tmp_path) in Path("/proc/self/maps").read_text()
    del model
    gc.collect()
    assert weight() is None
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_a_model_can_be_sent_to_another_process(scaling, fine):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(Model(scaling)))(X, fine), X * WEIGHT)


def test_overwriting_a_loaded_models_file_is_harmless(scaling, fine, tmp_path):
    Model(scaling).save(tmp_path / "m.tvm")
    model = load(tmp_path / "m.tvm")
    (tmp_path / "m.tvm").write_bytes(b"")
    np.testing.assert_array_equal(model(X, fine), X * WEIGHT)


def test_profile_names_the_layer_and_its_limit(scaling, fine):
    profile = Model(scaling).profile(X, fine)
    (kernel,) = profile.kernels
    assert (kernel.flops, kernel.bytes, kernel.limit) == (12, 108, "bandwidth")
    assert kernel.efficiency > 0
    row = str(profile).splitlines()[1]
    assert "100.0%" in row
    assert row.endswith('multiply  head."слой 1"')


def test_daemon_callers_are_served_until_python_shuts_down_and_then_kept_out(scaling, tmp_path):
    Model(scaling).save(tmp_path / "m.tvm")
    script = """
        import atexit, sys, threading, time
        served = threading.Semaphore(0)

        @atexit.register  # before the package's own, so it runs after it
        def wait_for_more_calls():
            while served.acquire(blocking=False):
                pass
            print(all(served.acquire(timeout=10) for _ in range(10)))

        class SlowToShutDown:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        sys.modules["slow"] = SlowToShutDown()
        import numpy as np
        from relay_frontend.runtime.model import load

        def call_for_ever(model, x):
            while True:
                model(x, np.array([-1, 0]))
                served.release()

        for threads in (1, 2):
            args = load(sys.argv[1], threads), np.ones((500_000, 3), np.float32)
            for _ in range(2):
                threading.Thread(target=call_for_ever, args=args, daemon=True).start()
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "m.tvm"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr


def test_the_callers_thread_calls_no_function_of_tvm(scaling, fine, monkeypatch):
    """Nothing holds that thread back at exit, when a call in progress would abort the process."""
    callers = set()

    def noting(method):
        return lambda *args: callers.add(threading.current_thread()) or method(*args)

    for name in ("__len__", "__getitem__", "__iter__"):
        monkeypatch.setattr(tvm_ffi.Array, name, noting(getattr(tvm_ffi.Array, name)))
    Model(scaling)(np.ones((2, 3), np.float32), fine)
    assert callers
    assert threading.current_thread() not in callers


def test_without_torch_or_the_compiler_and_across_forks(scaling, tmp_path):
    Model(scaling).save(tmp_path / "m.tvm")
    script = """
        import os, sys, threading
        sys.modules["torch"] = None
        import numpy as np
        from relay_frontend.runtime.model import load

        model = load(sys.argv[1], threads=2)
        x, fine = np.ones((50_000, 3), np.float32), np.array([-1, 0])

        may_call = threading.Event()
        may_call.set()

        def call_for_ever():
            while may_call.wait():
                model(x, fine)

        for _ in range(3):
            threading.Thread(target=call_for_ever, daemon=True).start()
        for calls in (0, 1, 2, 0, 1, 2):
            if (child := os.fork()) == 0:
                sys.exit(any(model(x, fine).sum() != 300_000 for _ in range(calls)))
            assert os.waitpid(child, 0)[1] == 0
        assert len(model.profile(x, fine).kernels) == 1
        assert "libtvm_compiler" not in open("/proc/self/maps").read()
        may_call.clear()  # or they would have both cores for as long as the import takes
        import tvm
        may_call.set()
        print(model(x, fine)[0], tvm.runtime.tensor(fine).numpy())
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "m.tvm"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "[1. 2. 3.] [-1  0]\n"), result.stderr
