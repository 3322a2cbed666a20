import functools
from unittest import mock

import pytest
import torch
from torch.export import Dim

import relay_frontend as relay
from relay_frontend.pytorch.capture.program import capture
from tests.relay_frontend.pytorch.capture import detectors
from tests.relay_frontend.pytorch.capture.detectors import assert_same_detections, detector

ANY_BATCH = ({0: Dim("batch")},)


@functools.cache
def compiled(create):
    module = detector(create)
    return module, relay.compile(module, (torch.rand(2, 3, 50, 70),), dynamic_shapes=ANY_BATCH)


@pytest.mark.parametrize(
    "create", [detectors.ssd, detectors.retinanet, detectors.fcos, detectors.rcnn]
)
def test_any_number_of_images(create):
    module, model = compiled(create)
    for count in (1, 5):
        batch = torch.rand(count, 3, 50, 70)
        batch[1::2] = torch.nan  # nothing is found in these
        ours, theirs = model(batch), module(batch)
        assert len(theirs[0]["boxes"]) > 2 and list(ours[0]) == list(theirs[0])
        assert [len(image["boxes"]) for image in ours[1::2]] == [0] * (count // 2)
        assert_same_detections(ours, theirs)


def test_a_saved_model_gives_each_images_count_beside_the_joined_results(tmp_path):
    module, model = compiled(detectors.ssd)
    model.save(tmp_path / "ssd.tvm")
    loaded, batch = relay.load(tmp_path / "ssd.tvm"), torch.rand(3, 3, 50, 70)
    assert [info.name for info in loaded.outputs] == ["boxes", "scores", "labels", "counts"]
    assert loaded.outputs[-1].shape == ("batch",)
    assert_same_detections(loaded(batch.numpy()), module(batch))


def test_verify_compares_each_image_and_any_size_compiles():
    shapes = ({0: Dim("batch"), 2: Dim("height"), 3: Dim("width")},)
    report = relay.verify(detector(detectors.ssd), (torch.rand(3, 3, 50, 70),), "llvm", shapes)
    assert report.ok and len(report.detections) == 3


def test_what_the_batch_would_skip_is_refused():
    module, batch = detector(detectors.ssd), torch.rand(2, 3, 50, 70)
    with pytest.raises(ValueError, match="can only be returned as it is"):
        capture(lambda x: module(x)[0], (batch,), None, ANY_BATCH)
    with module.transform.register_forward_hook(mock.Mock()):
        with pytest.raises(ValueError, match=r"torchvision's own transform\.forward"):
            capture(module, (batch,), None, ANY_BATCH)
    module.postprocess_detections = mock.Mock()
    with pytest.raises(ValueError, match="torchvision's own postprocess_detections"):
        capture(module, (batch,), None, ANY_BATCH)
