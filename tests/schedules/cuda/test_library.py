"""The operator library on the GPU."""

from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_map

from tests.helpers import assert_close
from tests.relay_frontend.pytorch.capture import detectors
from tests.relay_frontend.pytorch.importer import library
from tests.relay_frontend.pytorch.importer.test_library import all_of
from tests.schedules.cuda import jobs
from tests.schedules.cuda.kernels import assert_on_gpu
from tests.schedules.cuda.test_runtime import arrays, saved
from tests.topi_ext.gradients import backward_passes
from tests.topi_ext.tensor.test_meta import CONVOLUTIONS, reduced
from topi_ext import reindex_reduce

FAMILIES = library.FAMILIES | backward_passes.FAMILIES


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_pytorch(gpu, tmp_path, family):
    cases, args = FAMILIES[family]
    calls = [args, [args[0].flip(0), *args[1:]]]
    path = saved(gpu, tmp_path, all_of(cases), *args)
    for call, result in zip(calls, gpu.run(jobs.call_model, path, [arrays(*c) for c in calls])):
        assert_close(tree_map(torch.from_numpy, result), all_of(cases)(*call))


@pytest.mark.parametrize(("declare", "reference", "weight"), CONVOLUTIONS)
def test_a_convolution_of_meta_operators(gpu, declare, reference, weight):
    assert_on_gpu(gpu, declare, reference, torch.randn(2, 12, 9, 7), weight)


@pytest.mark.parametrize("op", ["add", "minimum"])
def test_reindex_reduce(gpu, op):
    declare = partial(reindex_reduce, op=op, shape=[6, 4], indexes=["i0*2-i2+2", "i1"])
    assert_on_gpu(gpu, declare, partial(reduced, op), torch.randn(3, 4, 5))


def test_a_detector_of_boxes_masks_and_keypoints(gpu, tmp_path):
    module = detectors.detector(detectors.rcnn)
    calls = [detectors.images((50, 70)), [torch.full((3, 50, 70), torch.nan)]]
    path = saved(gpu, tmp_path, module, calls[0])
    for call, result in zip(calls, gpu.run(jobs.call_model, path, [[arrays(*c)] for c in calls])):
        detectors.assert_same_detections(result, module(call))
