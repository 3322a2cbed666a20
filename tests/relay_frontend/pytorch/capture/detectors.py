"""torchvision's detectors on a backbone that is small enough to compile quickly."""

from collections import OrderedDict

import torch
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn

from relay_frontend.pytorch.seeding import seeded
from relay_frontend.pytorch.verify.detections import Comparison

WIDTH, CLASSES = 32, 4
SIZES = {"min_size": 64, "max_size": 96}


class Backbone(nn.Module):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.out_channels = width
        self.fine = nn.Sequential(
            nn.Conv2d(3, width, 4, 4), ops.FrozenBatchNorm2d(width), nn.ReLU()
        )
        self.coarse = nn.Conv2d(width, width, 2, 2)
        self.pyramid = ops.FeaturePyramidNetwork([width] * 2, width)

    def forward(self, x):
        fine = self.fine(x)
        return self.pyramid(OrderedDict({"0": fine, "1": self.coarse(fine)}))


def anchors(ratios=(0.5, 1.0)):
    return anchor_utils.AnchorGenerator(((12,), (40,)), (ratios,) * 2)


def pooler(size, sampling_ratio=2):
    return ops.MultiScaleRoIAlign(["0", "1"], size, sampling_ratio, canonical_scale=48)


def rcnn():
    """With boxes, masks and keypoints."""
    model = detection.MaskRCNN(
        Backbone(),
        rpn_anchor_generator=anchors(),
        rpn_pre_nms_top_n_test=200,
        rpn_post_nms_top_n_test=40,
        box_roi_pool=pooler(3),
        box_head=faster_rcnn.TwoMLPHead(WIDTH * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, CLASSES),
        box_score_thresh=0.2,
        box_detections_per_img=20,
        mask_roi_pool=pooler(4, sampling_ratio=0),
        mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, (16,), 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(16, 16, CLASSES),
        **SIZES,
    )
    heads = model.roi_heads
    heads.keypoint_roi_pool, heads.keypoint_head = pooler(4, sampling_ratio=0), nn.Identity()
    heads.keypoint_predictor = keypoint_rcnn.KeypointRCNNPredictor(WIDTH, 5)
    return model


def ssd():
    boxes = anchor_utils.DefaultBoxGenerator([[2], [2]])
    head = detection.ssd.SSDHead([WIDTH] * 2, boxes.num_anchors_per_location(), CLASSES)
    options = {"score_thresh": 0.6, "topk_candidates": 30, "detections_per_img": 50}
    return detection.ssd.SSD(Backbone(), boxes, (48, 40), CLASSES, head=head, **options)


def retinanet():
    model = detection.RetinaNet(
        Backbone(width=8), CLASSES, anchor_generator=anchors(), score_thresh=0.02, **SIZES
    )
    for head in model.head.children():
        head.conv = head.conv[:1]  # of four that are alike
    return model


def fcos():
    head = detection.fcos.FCOSHead(WIDTH, 1, CLASSES, num_convs=1)
    return detection.FCOS(
        Backbone(), CLASSES, anchor_generator=anchors((1.0,)), head=head, score_thresh=0.1, **SIZES
    )


def detector(create):
    return seeded(create).requires_grad_(False)


def assert_same_detections(ours, theirs):
    for mine, reference in zip(ours, theirs, strict=True):
        agreement = Comparison(mine, reference).agreement()
        assert agreement.ok, agreement


def images(*sizes):
    return [torch.rand(3, *size) for size in sizes]
