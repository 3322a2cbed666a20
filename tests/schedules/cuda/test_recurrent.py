import pytest

import relay_frontend as relay
from tests.helpers import assert_close
from tests.onnx_models import by_onnx_runtime
from tests.relay_frontend.onnx.test_recurrent import call, layer
from tests.schedules.cuda import jobs
from tests.schedules.cuda.kernels import assert_on_gpu
from tests.schedules.recurrent_layers import lstm

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def test_more_units_than_threads_at_any_length_and_batch(gpu):
    shapes = [("steps", "batch", 8 * 40), (2, "batch", 7), (2, "batch", 40)]
    case = lstm(steps=3, batch=2, units=40, width=7)
    assert_on_gpu(gpu, *case, shapes=shapes, rule="recurrence", flags="-max_num_threads=32")


def test_a_gru_of_two_phases_with_lengths(gpu, tmp_path):
    file, arrays = layer("GRU", direction="bidirectional"), list(call(2, 4, 1))
    with gpu.compiling():
        relay.compile(file, target=gpu.target).save(tmp_path / "model.tvm")
    (results,) = gpu.run(jobs.call_model, tmp_path / "model.tvm", [arrays])
    assert_close(list(results), by_onnx_runtime(file, *arrays))
