"""The fast algorithm against PyTorch in float64, at every kind of length and layout."""

import numpy as np
import pytest
import torch
from torch import fft
from tvm import te

from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_declares, declared, placeholders
from topi_ext.language.expressions import over
from topi_ext.tensor.fourier import fourier, fourier_to_real

# Of the result's norm. PyTorch's own error is up to 3e-7.
LIMITS = {torch.float32: 4e-7, torch.float64: 2e-15}


def planes(z):
    return torch.stack([z.real, z.imag])


def complex_form(axis):
    return (
        lambda a, b: fourier(a, b, axis=axis, is_inverse=True, scaling="root"),
        lambda a, b: planes(fft.ifft(torch.complex(a, b), dim=axis, norm="ortho")),
        2,
    )


def real_form(axis):
    return lambda x: fourier(x, axis=axis), lambda x: planes(fft.fft(x, dim=axis)), 1


def one_sided_form(axis):
    return (
        lambda x: fourier(x, axis=axis, is_one_sided=True),
        lambda x: planes(fft.rfft(x, dim=axis)),
        1,
    )


def to_real_form(axis, extra=0):
    def declare(a, b):
        length = 2 * a.shape[axis] - 2 + extra
        return fourier_to_real(a, b, axis=axis, length=length, scaling="length")

    def reference(a, b):
        return fft.irfft(torch.complex(a, b), 2 * a.shape[axis] - 2 + extra, axis)

    return declare, reference, 2


def to_odd_real_form(axis):
    return to_real_form(axis, 1)


def assert_accurate(form, *shapes, symbolic=None, dtype=torch.float32, target="llvm"):
    declare, reference, count = form
    first = [torch.zeros(shapes[0], dtype=dtype)] * count
    run = declared(declare, *first, shapes=symbolic and [symbolic] * count, target=target)
    for shape in shapes:
        parts = [torch.randn(shape, dtype=dtype) for _ in range(count)]
        want = reference(*(part.double() for part in parts))
        error = (run(want.to(dtype), *parts) - want).norm() / want.norm()
        assert error < LIMITS[dtype], shape


@pytest.mark.parametrize(
    ("form", "shape", "axis"),
    [
        (complex_form, (2, 14, 19), 1),  # lines side by side, with a ragged end
        (complex_form, (11, 128), 1),  # each line is contiguous
        (complex_form, (3, 39, 3), 1),  # neither
        (complex_form, (1000,), 0),  # a lone line
        (complex_form, (2, 3**9), 1),  # in four steps, with ragged blocks
        (complex_form, (9, 59), 1),  # a radix in loops
        (complex_form, (67, 16), 0),  # a convolution
        (complex_form, (5, 1), 1),
        (real_form, (9, 22), 1),
        (real_form, (15, 8), 0),
        (one_sided_form, (202,), 0),
        (one_sided_form, (9, 2), 1),
        (to_real_form, (9, 33), 1),
        (to_real_form, (2, 8), 0),
        (to_odd_real_form, (4, 32), 0),
    ],
)
def test_static_lengths(form, shape, axis):
    assert_accurate(form(axis), shape)


def test_float64_and_other_vectors():
    assert_accurate(one_sided_form(1), (5, 134), dtype=torch.float64)
    assert_accurate(complex_form(1), (5, 30), target="llvm -mcpu=nehalem")


def test_one_kernel_takes_every_length():
    shapes = [(length, 1 + length % 19) for length in (*range(1, 140), 61 * 59, 4096, 10_006)]
    assert_accurate(real_form(0), *shapes, symbolic=("length", "lines"))


def test_every_dynamic_length_of_a_lone_real_result():
    def declare(a, b, like):
        return fourier_to_real(a, b, axis=0, length=like.shape[0], is_inverse=False)

    run = declared(declare, *[torch.zeros(1)] * 3, shapes=[("terms",), ("terms",), ("length",)])
    for length in (*range(1, 140), 1_000_003):  # the formula would take hours over that prime
        z = torch.randn(length // 2 + 1, dtype=torch.complex64)
        want = fft.hfft(z.cdouble(), length)
        got = run(want.float(), z.real, z.imag, want.float())
        assert (got - want).norm() < 1.5 * LIMITS[torch.float32] * want.norm(), length


def test_threads_share_a_long_line():
    assert_accurate(one_sided_form(0), (2 * 65_537,))


def test_long_lines_of_any_type_and_vector():
    def exact(a, b):
        """At this length, PyTorch's own error is 1e-14 on Intel's CPUs."""
        line = np.fft.irfft(torch.complex(a, b).numpy().astype(np.clongdouble))
        return torch.from_numpy(line.astype(np.float64))

    declare, _, count = to_real_form(0)
    assert_accurate((declare, exact, count), (61 * 59 * 8 + 1,), dtype=torch.float64)
    assert_accurate(complex_form(0), (1 << 14,), target="llvm -mcpu=nehalem")


def test_a_line_is_untouched_by_its_neighbours():
    x = torch.randn(9, 12)
    x[2, 5], x[4] = torch.nan, x[4] * 1e30
    declare, reference, _ = one_sided_form(1)
    want = reference(x)
    got = declared(declare, x)(want, x)
    assert got[0, 2].isnan().all()
    plain = [0, 1, 3, 5, 6, 7, 8]
    torch.testing.assert_close(got[:, plain], want[:, plain])


def rules_for(declare, *tensors):
    inputs = placeholders(tensors)
    return plan_tensors([*inputs, declare(*inputs)], parse_target("llvm"), Knobs()).rules


def test_one_tensor_may_be_both_parts():
    x = torch.randn(3, 6)
    declare, reference, _ = complex_form(1)
    assert rules_for(lambda x: declare(x, x), x) == ("fourier",)
    assert_declares(lambda x: declare(x, x), lambda x: reference(x, x), x)


def test_the_role_is_only_a_claim():
    def posing(x):
        genuine, k = fourier(x, axis=0), over(4)
        notes = dict(genuine.op.attrs)
        return te.compute(genuine.shape, lambda _, i: te.sum(x[k], axis=k), attrs=notes)

    assert_declares(posing, lambda x: x.sum().expand(2, 4), torch.randn(4))


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda x: fourier(x, axis=2), ValueError, "no axis 2"),
        (lambda x: fourier(x, axis=1), ValueError, "1 to .* points, not 0"),
        (lambda x: fourier(x, axis=0, scaling="ortho"), ValueError, "scaling must be"),
        (lambda x: fourier(x, x, axis=0, is_one_sided=True), ValueError, "takes real data"),
        (lambda x: fourier_to_real(x, x, axis=0, length=8), ValueError, "half a spectrum"),
        (lambda x: fourier(te.placeholder((4,), "int32"), axis=0), TypeError, "not int32"),
    ],
)
def test_bad_arguments(declare, error, message):
    with pytest.raises(error, match=message):
        declare(te.placeholder((3, 0)))
