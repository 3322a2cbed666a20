"""Calls from C give PyTorch's values and Python's errors, under the sanitizers too."""

import pytest
import torch

from relay_frontend.runtime.execution.native_library import ERRORS
from relay_frontend.runtime.limits import SizeLimit
from relay_frontend.runtime.model import runner_of
from tests.helpers import assert_close
from tests.schedules.host.native.programs import (
    SANITIZERS,
    Fussy,
    LastOutput,
    Placed,
    Refusal,
    Static,
    Symbolic,
    Unbacked,
    subject,
)

pytestmark = pytest.mark.parametrize("build", SANITIZERS)
BAD_VALUE, NO_MEMORY = 1, 3


def assert_right(kind, calls, build, **options):
    got = subject(kind).answers(calls, build, **options)
    assert_close(got, [subject(kind).module(*inputs) for inputs in calls])


def with_one_changed(inputs, position, value):
    return (*inputs[:position], value, *inputs[position + 1 :])


@pytest.mark.parametrize("threads", [0, 1, 5])
def test_static_sizes(build, threads):
    assert_right(Static, [Static.inputs(), Static.inputs()], build, threads=threads)


def test_sizes_that_grow_and_shrink(build):
    calls = [Symbolic.inputs(rows) for rows in (3, 0, 1, 4000, 2, 5000)]
    assert_right(Symbolic, [*calls, (torch.ones(4, 8), -torch.ones(4, 8))], build)


def test_an_empty_input_needs_no_data(build):
    got = subject(Symbolic).answers([[Unbacked((0, 8))] * 2], build)
    assert_close(got, [subject(Symbolic).module(*Symbolic.inputs(0))])


@pytest.mark.parametrize("kind", [Static, Symbolic])
def test_inputs_lie_anywhere(build, kind):
    inputs, offsets = kind.inputs(), (1, 2, 3, 4, 8, 12, 16, 32, 63)
    got = subject(kind).answers([[Placed(x, at) for x in inputs] for at in offsets], build)
    assert_close(got, [subject(kind).module(*inputs)] * len(offsets))


@pytest.mark.parametrize("positions", [(0, 1), (1, 0), (3, 3), (1, 3)])
def test_the_last_outputs_may_be_the_next_inputs(build, positions):
    module, first = subject(Symbolic).module, Symbolic.inputs(300)
    wanted = [module(*first)]
    for _ in range(3):
        wanted.append(module(*(wanted[-1][position] for position in positions)))
    calls = [first, *[list(map(LastOutput, positions))] * 3]
    assert_close(subject(Symbolic).answers(calls, build), wanted)


def refusal_of(check, *arguments):
    with pytest.raises((ValueError, TypeError)) as caught:
        check(*arguments)
    status = next(status for status, kind in ERRORS.items() if kind is caught.type)
    return Refusal(status, str(caught.value))


def refusals(kind, calls, build):
    """What each call gives. The context must answer rightly after each."""
    good = kind.inputs()
    got = subject(kind).answers([call for bad in calls for call in (bad, good)], build)
    assert_close(got[1::2], [subject(kind).module(*good)] * len(calls))
    return got[::2]


@pytest.mark.parametrize(
    ("kind", "inputs", "words"),
    [
        (Symbolic, [torch.ones(2, 8)], "takes 2 tensors, but got 1"),
        (Symbolic, [torch.ones(2, 8), torch.ones(2, 8).double()], "dtype float32, got float64"),
        (Symbolic, [torch.ones(2, 7)] * 2, "got (2, 7)"),
        (Symbolic, [torch.ones(8)] * 2, "got (8,)"),
        (Symbolic, [torch.ones(())] * 2, "got ()"),
        (Symbolic, [torch.ones(2, 8), torch.ones(3, 8)], "must equal axis 0 of input 'x'"),
        (Symbolic, [torch.ones(5001, 8)] * 2, "must be from 0 to 5000"),
        (Fussy, with_one_changed(Fussy.inputs(), 0, torch.ones(1, 1, 3)), "must be at least 5"),
    ],
    ids=["count", "dtype", "size", "rank", "scalar", "equal", "range", "condition"],
)
def test_shapes_are_refused_in_pythons_words(build, kind, inputs, words):
    signature = runner_of(subject(kind).model).artifact.signature
    wanted = refusal_of(signature.check, [(x.shape, x.numpy().dtype.name) for x in inputs])
    assert refusals(kind, [inputs], build) == [wanted] and words in wanted.message


def test_a_negative_size_is_refused(build):
    (got,) = refusals(Symbolic, [[Unbacked((-1, 8))] * 2], build)
    assert got == (BAD_VALUE, "axis 0 of input 'x' is -1, but must be from 0 to 5000")


def test_what_data_decides_is_refused_in_pythons_words(build):
    artifact = runner_of(subject(Fussy).model).artifact
    late = with_one_changed(Fussy.inputs(), 2, torch.tensor([1.0, -1, 2, 3]))
    fault = with_one_changed(Fussy.inputs(), 1, torch.tensor([0, 1, 44]))
    assert refusals(Fussy, [late, fault], build) == [
        refusal_of(artifact.signature.add_found, {}, [1, 3]),
        (BAD_VALUE, artifact.faults[0].format(position=2, value=44)),
    ]


def test_sizes_beyond_memory_are_refused(build):
    artifact = runner_of(subject(Fussy).model).artifact
    calls = [with_one_changed(Fussy.inputs(), 3, torch.ones(side)) for side in (2**12, 2**16, 2800)]
    sizes = artifact.signature.check([(x.shape, x.numpy().dtype.name) for x in calls[0]])
    too_large, wrapping, unavailable = refusals(Fussy, calls, build)
    assert too_large == refusal_of(SizeLimit(artifact.kernels).check, sizes)
    assert wrapping.message.endswith(f"may take at most {2**48:,}")
    assert unavailable == (NO_MEMORY, f"cannot allocate {4 * 2800**4:,} bytes")
