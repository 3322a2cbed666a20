import os
import subprocess
import sys
import textwrap
import threading
import weakref

import pytest
import tvm

from schedules.host import threads


def pool_size():
    return tvm.get_global_func("runtime.NumThreads")()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_pool_has_the_size_asked_for_and_pins_nothing(count):
    cpus = os.sched_getaffinity(0)
    assert threads.run(pool_size, count) == count
    assert threads.run(lambda: os.sched_getaffinity(0), count) == cpus == os.sched_getaffinity(0)


def test_a_job_runs_on_our_thread_and_may_start_another():
    outer, inner = threads.run(lambda: (threading.get_ident(), threads.run(threading.get_ident)))
    assert outer == inner != threading.get_ident()


def test_an_error_reaches_the_caller_and_the_thread_lives_on():
    with pytest.raises(SystemExit, match="stop"):
        threads.run(lambda: sys.exit("stop"))
    assert threads.run(lambda: 7) == 7


def test_no_reference_to_a_job_or_its_result_is_kept():
    def job():
        return {1}

    references = [weakref.ref(job), weakref.ref(threads.run(job))]
    del job
    assert [reference() for reference in references] == [None, None]


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "3")
    assert threads.run(pool_size) == 3
    monkeypatch.setenv("TVM_NUM_THREADS", "many")
    with pytest.raises(ValueError, match=r"TVM_NUM_THREADS must be .* got 'many'"):
        threads.default_count()


@pytest.mark.parametrize("count", [0, -1, 1.0, True, 10**6])
def test_a_bad_count_is_refused(count):
    with pytest.raises(ValueError, match=f"threads must be .* got {count}"):
        threads.run(pool_size, count)


def test_affinity_and_an_interrupted_call():
    script = """
        import os, signal, sys, threading
        sys.modules["torch"] = None
        os.environ.pop("TVM_NUM_THREADS", None)
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from schedules.host.loading import load_tvm_runtime
        from schedules.host import threads

        load_tvm_runtime()
        interrupted = threading.Event()

        def job():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(10)
            return "stale"

        try:
            threads.run(job)
        except KeyboardInterrupt:
            interrupted.set()
            print(threads.default_count(), threads.run(lambda: "fresh"))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "1 fresh\n"), result.stderr


def test_a_job_after_brief_ones_has_all_the_cpus():
    for _ in range(20):
        threads.run(int)
    assert threads.run(lambda: os.sched_getaffinity(0)) == os.sched_getaffinity(os.getpid())
