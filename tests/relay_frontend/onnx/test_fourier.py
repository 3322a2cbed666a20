"""`DFT` and `STFT`, against NumPy in float64."""

import numpy as np
import pytest

import relay_frontend as relay
from tests import onnx_nodes
from tests.helpers import assert_close
from tests.onnx_models import noise, parsed


def compiled(shape, nodes, opset, **weights):
    model = parsed(f"g (float{shape} x) => (float y) {{ {nodes} }}", opset, **weights)
    model.graph.output[0].ClearField("type")
    return relay.compile(model)


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype("float32")


def joined(x):
    return x.astype("float64") @ np.array([1, 1j])


def test_the_default_axis_moved_in_opset_20():
    x = noise(2, 3, 5, 2)
    for opset, axis in ((17, 1), (20, 2)):
        model = compiled("[2, 3, 5, 2]", "y = DFT <inverse = 1> (x)", opset)
        assert_close(model(x), pairs(np.fft.ifft(joined(x), axis=axis)))


def test_to_half_a_spectrum_and_back_with_other_lengths():
    nodes = """half = DFT <onesided = 1> (x, long, axis)
        y = DFT <onesided = 1, inverse = 1> (half, short, axis)"""
    numbers = dict(long=np.int64(10), short=np.int64(7), axis=np.int64(-3))
    model = compiled("[length, 3, 1]", nodes, 20, **numbers)
    for x in (noise(6, 3, 1), noise(13, 3, 1)):
        want = np.fft.irfft(np.fft.rfft(x.astype("float64"), 10, 0), 7, 0)
        assert_close(model(x), want.astype("float32"))


def test_frames_of_a_complex_signal():
    window, x = noise(6), noise(2, 17, 2)
    nodes = "y = STFT <onesided = 0> (x, step, window)"
    model = compiled("[2, samples, 2]", nodes, 17, step=np.int64(4), window=window)
    frames = np.lib.stride_tricks.sliding_window_view(joined(x), 6, 1)[:, ::4]
    assert_close(model(x), pairs(np.fft.fft(frames * window)))


@pytest.mark.parametrize(
    ("shape", "node", "message"),
    [
        ("[2, 4, 3]", "DFT (x)", "1 or 2 elements, not 3"),
        ("[2, 4, 2]", "DFT <axis = -1> (x)", "its axis is -1"),
        ("[2, 4, 2]", "DFT <onesided = 1> (x)", "takes a real signal"),
        ("[2, 4, 1]", "DFT (x, zero)", "at least 1 point, not 0"),
        ("[2, 4, 1]", "STFT (x, zero)", "positive length and step"),
    ],
)
def test_bad_nodes(shape, node, message):
    with pytest.raises(ValueError, match=message):
        compiled(shape, f"y = {node}", 17, zero=np.int64(0))


def test_the_cases_whose_expected_zeros_are_rounded():
    for case in onnx_nodes.all_cases():
        if case.name in onnx_nodes.EXPECT_ROUNDED_ZEROS:
            model, given = onnx_nodes.with_settings_bound(case)
            (x,) = given.values()
            want = pairs(np.fft.ifft(joined(x), axis=1))
            np.testing.assert_allclose(relay.compile(model)(x), want, case.rtol, case.atol)
