import io
import zipfile

import pytest
import torch
import tvm
from torch import nn
from torch.export import Dim
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNPredictor
from torchvision.models.detection.roi_heads import heatmaps_to_keypoints
from torchvision.ops import MultiScaleRoIAlign, batched_nms

import relay_frontend as relay
from relay_frontend import graph_executor
from relay_frontend.pytorch.capture.program import capture
from relay_frontend.pytorch.seeding import fixed_seed, seeded
from relay_frontend.pytorch.verify.detections import share_found

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit", "ignore::torch.jit.TracerWarning", "ignore:To copy construct"
)
FIELDS = ("boxes", "scores", "labels", "masks")
SHAPE = (1, 3, 50, 70)


class Pyramid(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine = nn.Conv2d(3, 8, 8, stride=8, bias=False)

    def forward(self, x):
        fine = self.fine(x)
        return {"0": fine, "1": fine[:, :, ::2, ::2]}


def _mask_rcnn():
    def pooler(size):
        return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24)

    return MaskRCNN(
        Pyramid(),
        min_size=64,
        max_size=96,
        image_mean=[0.5] * 3,
        rpn_anchor_generator=AnchorGenerator(((12,), (32,)), ((1.0,),) * 2),
        rpn_pre_nms_top_n_test=40,
        rpn_post_nms_top_n_test=30,
        box_roi_pool=pooler(3),
        box_head=TwoMLPHead(8 * 3 * 3, 16),
        box_predictor=FastRCNNPredictor(16, 3),
        box_score_thresh=0.45,
        box_detections_per_img=12,
        mask_roi_pool=pooler(4),
        mask_head=nn.Identity(),
        mask_predictor=MaskRCNNPredictor(8, 8, 3),
    )


class FirstImage(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inp):
        found = self.model(inp)[0]
        return tuple(found[name] for name in FIELDS)


def _reloaded(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


def _calls(program, name):
    return [node for node in program.graph.nodes if str(node.target) == f"topi_ext.{name}.default"]


@pytest.fixture(scope="module")
def images():
    with fixed_seed():
        return torch.rand(3, *SHAPE)


@pytest.fixture(scope="module")
def traced(images):
    model = seeded(_mask_rcnn)
    for name, weight in model.roi_heads.named_parameters():
        if name.endswith("bias"):  # so that a grey image gives every class a third
            nn.init.zeros_(weight)
    return torch.jit.trace(FirstImage(model).eval(), images[0], check_trace=False)


def test_a_saved_mask_rcnn_finds_what_the_trace_finds(traced, images):
    mod, params = relay.frontend.from_pytorch(_reloaded(traced), [("input0", SHAPE)])
    executor = graph_executor.GraphModule(relay.build(mod, "llvm", params)["default"](tvm.cpu()))
    blank = torch.full(SHAPE, 0.5)
    for image in (images[1], blank, images[2]):
        executor.set_input("input0", image.numpy())
        executor.run()
        ours = {name: executor.get_output(i).numpy() for i, name in enumerate(FIELDS)}
        with torch.no_grad():
            theirs = dict(zip(FIELDS, traced(image)))
        assert (len(theirs["boxes"]) == 0) == (image is blank)
        assert share_found(ours, theirs) == 1


def test_poolers_and_suppression_are_single_operators(traced, images):
    program = capture(traced, (images[0],)).program
    assert len(_calls(program, "multi_scale_roi_align")) == 2
    assert [node.args[4] for node in _calls(program, "batched_nms")] == [30, 12]
    with torch.no_grad():
        torch.testing.assert_close(program.module()(images[1]), traced(images[1]))


def test_a_dynamic_image_size_is_refused(traced, images):
    with pytest.raises(ValueError, match=r"aten::Int.*fixed shapes"):
        capture(traced, (images[0],), dynamic_shapes=({2: Dim.DYNAMIC},))


def _peaks(maps, boxes):
    return heatmaps_to_keypoints(maps, boxes)


def test_the_loop_over_heat_maps_is_one_operator():
    maps, boxes = torch.rand(2, 3, 6, 6), torch.tensor([[1, 2, 9.5, 8], [0, 0, 4, 12.5]])
    script = torch.jit.trace(_peaks, (maps[:1], boxes[:1]))
    program = capture(script, (maps, boxes)).program
    assert len(_calls(program, "keypoints")) == 1
    torch.testing.assert_close(program.module()(maps, boxes), script(maps, boxes))


def _best(boxes, scores, labels):
    return batched_nms(boxes, scores, labels, 0.5)


def test_other_code_under_torchvisions_name_is_refused():
    example = torch.rand(5, 4), torch.rand(5), torch.arange(5)
    saved = io.BytesIO(torch.jit.trace(_best, example).save_to_buffer())
    changed = io.BytesIO()
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("ops/boxes.py"):
                content = content.replace(b"torch.add(boxes,", b"torch.mul(boxes,")
            target.writestr(name, content)
    script = torch.jit.load(io.BytesIO(changed.getvalue()))
    with pytest.raises(ValueError, match="_batched_nms_coordinate_trick is not the one"):
        capture(script, example)
