import functools
import pickle
from operator import attrgetter
from unittest import mock

import pytest
import torch
import torchvision
from torch.export import Dim
from torchvision.models.detection import rpn
from torchvision.ops import batched_nms

import relay_frontend as relay
from relay_frontend.pytorch.capture.program import capture
from tests.helpers import kernels_of
from tests.relay_frontend.pytorch.capture import detectors
from tests.relay_frontend.pytorch.capture.detectors import assert_same_detections, detector, images


@functools.cache
def rcnn_of_any_size():
    module, sizes = detector(detectors.rcnn), {1: Dim("height", min=8, max=300), 2: Dim("width")}
    return module, relay.compile(module, (images((50, 70)),), dynamic_shapes=([sizes],))


@pytest.mark.parametrize("create", [detectors.ssd, detectors.retinanet, detectors.fcos])
def test_a_single_stage_detector(create):
    module, sizes = detector(create), [(50, 70), (81, 33)][: 1 + (create is detectors.ssd)]
    model, batch = relay.compile(module, (images(*sizes),)), images(*sizes)
    found = module(batch)
    assert all(len(image["boxes"]) > 5 for image in found)
    assert_same_detections(model(batch), found)


@pytest.mark.parametrize("size", [(50, 70), (64, 64), (211, 37), (9, 130)])
def test_boxes_masks_and_keypoints_at_any_size(size):
    (module, model), batch = rcnn_of_any_size(), images(size)
    found = module(batch)
    assert len(found[0]["boxes"]) > 2 and {"masks", "keypoints"} < found[0].keys()
    assert_same_detections(model(batch), found)


def test_an_image_with_nothing_in_it_gives_empty_results():
    (module, model), batch = rcnn_of_any_size(), [torch.full((3, 40, 50), torch.nan)]
    (found,) = model(batch)
    torch.testing.assert_close(found, module(batch)[0])
    assert found["masks"].shape == (0, 1, 40, 50) and found["keypoints"].shape == (0, 5, 3)


def test_an_image_outside_the_range_is_refused():
    with pytest.raises(ValueError, match="is 301, but must be from 8 to 300"):
        rcnn_of_any_size()[1](images((301, 50)))


def test_each_pooler_is_one_kernel():
    assert sum("multi_scale_roi_align" in name for name in kernels_of(rcnn_of_any_size()[1])) == 3


def test_the_model_and_torchvision_are_left_as_they_were_after_an_error():
    module = detector(detectors.rcnn)
    module.roi_heads.mask_roi_pool.scales = None
    before = pickle.dumps(module), rpn.RegionProposalNetwork.forward, batched_nms.__code__
    with pytest.raises(ValueError, match="depends on a tensor's values"):
        capture(lambda x: module(x)[0]["masks"].sum() or 1, (images((50, 70)),))
    assert before[1:] == (rpn.RegionProposalNetwork.forward, batched_nms.__code__)
    assert module.roi_heads.mask_roi_pool.scales is None
    batch = images((50, 70))
    torch.testing.assert_close(module(batch), pickle.loads(before[0])(batch), rtol=0, atol=0)


@pytest.mark.parametrize(
    "path", ["rpn.filter_proposals", "transform.max_by_axis", "rpn.box_coder.decode"]
)
def test_a_replaced_method_is_not_skipped(path):
    module, (owner, _, method) = detector(detectors.rcnn), path.rpartition(".")
    setattr(
        attrgetter(owner)(module), method, mock.Mock(side_effect=RuntimeError("the user's own"))
    )
    with pytest.raises(ValueError, match="the user's own"):
        capture(module, (images((50, 70)),))


def test_another_release_of_torchvision_is_refused():
    module = detector(detectors.ssd)
    with mock.patch.object(torchvision, "__version__", "0.99.0"):
        with pytest.raises(ValueError, match=r"need torchvision 0\.24 to 0\.29, but this is 0\.99"):
            capture(module, (images((50, 70)),))


def test_batched_nms_mixes_classes_where_torchvision_does():
    def example(count):
        corners = torch.rand(count, 2) * 20 - 18
        boxes = torch.cat([corners, corners + 8], 1)
        return boxes, torch.rand(count), torch.randint(3, (count,))

    def keep(boxes, scores, classes):
        return batched_nms(boxes, scores, classes, 0.1)

    model = relay.compile(keep, example(9), dynamic_shapes=[{0: Dim("count")}] * 3)
    for arguments in map(example, (0, 1, 200, 1000, 1001)):
        assert torch.equal(model(*arguments), keep(*arguments))
