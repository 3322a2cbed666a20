"""The cases of the operator library, for every target. A family compiles as one function."""

import math

import torch
import torch.nn.functional as F
from torchvision import ops
from torchvision.ops import batched_nms

from relay_frontend.pytorch.seeding import fixed_seed

with fixed_seed():
    IMAGE, VOLUME = torch.randn(2, 12, 7, 9), torch.randn(1, 4, 5, 6, 7)
    W1, W2, W3 = torch.randn(6, 12, 3), torch.randn(12, 3, 3, 2), torch.randn(6, 2, 2, 3, 3)
    W, VECTOR = torch.randn(10, 6, 3, 3), torch.randn(12)
    OFFSET, MASK = torch.randn(2, 54, 4, 9) * 3, torch.rand(2, 27, 4, 9)
    GRID, GRID3 = torch.randn(2, 5, 6, 2) * 1.5, torch.randn(1, 3, 2, 4, 3)
    TOKENS, BIAS = torch.randn(2, 3, 37, 20), torch.randn(3, 37, 37)
    CORNERS = torch.rand(300, 2) * 50
    BOXES, SCORES = torch.cat([CORNERS, CORNERS + torch.rand(300, 2) * 30], 1), torch.randn(300)
    CLASSES, PLACES = torch.randint(-1, 4, (300,)), torch.randint(5, (3, 4))
    TABLE = torch.randn(5, 6).round()
    TABLE[1, 2], TABLE[3, 1], TABLE[3, 4] = math.nan, math.inf, -0.0
ROIS = torch.tensor([[1, 1, 1, 9, 7], [0, -6, 3, 5, 30], [1, 5, 5, 5, 5], [0, 40, 40, 50, 60.0]])
SEEN = torch.ones(37, 37).triu(1).bool()  # the last query sees nothing


def _assigned(x, places):
    y = x.clone()
    y[places[0, :1], 1:3] = 7
    y[y < 0] = 0.5
    y[x > 0] = x[x > 0] * 2
    return y


CONVOLUTIONS = {
    "conv1d": lambda x, v: F.conv1d(x[:, :, 0], W1, VECTOR[:6], 2, 1),
    "conv3d": lambda x, v: F.conv3d(v, W3, None, (1, 2, 1), 1, groups=2),
    "depthwise conv3d": lambda x, v: F.conv3d(v, W3[:4, :1], padding="same", groups=4),
    "transposed": lambda x, v: F.conv_transpose2d(x, W2, VECTOR[:3], (2, 3), (1, 0), (1, 2)),
    "transposed with all": lambda x, v: F.conv_transpose2d(x, W2, None, 2, 1, 1, 2, (2, 3)),
    "transposed depthwise": lambda x, v: F.conv_transpose2d(x, W2[:, :1], None, 2, groups=12),
    "transposed in 3-D": lambda x, v: F.conv_transpose3d(v, W3[:4]),
    "fold": lambda x, v: F.fold(x.flatten(2), (6, 9), (2, 3), padding=1),
    "fold with gaps": lambda x, v: F.fold(x.flatten(2), (21, 19), 2, (1, 2), 0, (3, 2)),
    "deformable": lambda x, v: ops.deform_conv2d(x, OFFSET, W, VECTOR[:10], (2, 1), 1, mask=MASK),
    "deformable with no mask": lambda x, v: ops.deform_conv2d(
        x, OFFSET[:, :18], W, None, (2, 1), 1
    ),
}
POOLS = {
    "max_pool3d": lambda x, v: F.max_pool3d(v, (2, 3, 3), 2, 1, ceil_mode=True),
    "max_pool indices": lambda x, v: F.max_pool2d(x.round(), 3, 2, 1, return_indices=True),
    "avg_pool3d": lambda x, v: F.avg_pool3d(v, 3, 2, 1, count_include_pad=False),
    "avg_pool1d": lambda x, v: F.avg_pool1d(x[0], 2, ceil_mode=True),
    "adaptive_avg_pool3d": lambda x, v: F.adaptive_avg_pool3d(v, (2, 4, 9)),
    "adaptive_max_pool2d": lambda x, v: F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
    "roi_pool": lambda x, v: torch.ops.torchvision.roi_pool(x.round(), ROIS, 0.5, 3, 2),
    "ps_roi_pool": lambda x, v: ops.ps_roi_pool(x, ROIS, (3, 2), 0.5),
    "ps_roi_align": lambda x, v: ops.ps_roi_align(x, ROIS, (3, 2), 0.5),
}
SAMPLING = {
    "nearest": lambda x, v: F.interpolate(x, (25, 13)),
    "nearest by nearly 2": lambda x, v: F.interpolate(x, scale_factor=2.1),
    "nearest-exact": lambda x, v: F.interpolate(v, scale_factor=0.7, mode="nearest-exact"),
    "bilinear by 1.7": lambda x, v: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
    "trilinear": lambda x, v: F.interpolate(v, (1, 9, 4), mode="trilinear", align_corners=True),
    "bicubic": lambda x, v: F.interpolate(x, (12, 5), mode="bicubic"),
    "antialiased": lambda x, v: F.interpolate(x, (3, 14), mode="bicubic", antialias=True),
    "grid": lambda x, v: F.grid_sample(x, GRID, align_corners=False),
    "grid nearest": lambda x, v: F.grid_sample(x, GRID, "nearest", "border", True),
    "grid bicubic": lambda x, v: F.grid_sample(x, GRID, "bicubic", "reflection", False),
    "grid in 3-D": lambda x, v: F.grid_sample(v, GRID3, "bilinear", "reflection", True),
}
TRANSFORMERS = {
    "attention": lambda x: F.scaled_dot_product_attention(x, x.flip(2), x[..., :9], BIAS),
    "attention to nothing": lambda x: F.scaled_dot_product_attention(x, x, x, SEEN, scale=0.1),
    "causal attention": lambda x: F.scaled_dot_product_attention(x, x[:1], x[:1], is_causal=True),
    "layer_norm": lambda x: F.gelu(F.layer_norm(x + 30, (20,), x[0, 0, 0], x[0, 0, 1])),
    "layer_norm of planes": lambda x: F.layer_norm(x, (37, 20)),
    "group_norm": lambda x: F.group_norm(x.view(2, 12, 5, 37), 4, VECTOR, VECTOR),
    "instance_norm": lambda x: F.instance_norm(x),
    "batch's own statistics": lambda x: F.batch_norm(x, None, None, VECTOR[:3], training=True),
    "variance": lambda x: torch.var_mean(x, (0, 2), correction=2),
}
INDEXING = {
    "index": lambda x, i: x[i - 2, i[0]],
    "indices apart": lambda x, i: x.view(5, 2, 3)[i, :, i % 3],
    "embedding": lambda x, i: F.embedding(i, x),
    "gather": lambda x, i: x.gather(1, i),
    "scatter": lambda x, i: x.scatter(0, i[:1], x),
    "scatter_add": lambda x, i: x.scatter_add(1, i, x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i, x, "amax", include_self=False),
    "index_add": lambda x, i: x.index_add(0, i[0], x[:4], alpha=2),
    "sort": lambda x, i: tuple(x.sort(dim=0, descending=True, stable=True)),
    "topk": lambda x, i: x.topk(3).values,
    "argmax": lambda x, i: (x.argmax(), *x.min(1)),
    "cumsum": lambda x, i: (x.cumsum(0), i.flatten().repeat(50).cumsum(0)),
    "any": lambda x, i: (x > 0).any(1) ^ (i > 0).all(),
}
SELECTION = {
    "nonzero": lambda x, i: x.nonzero(),
    "mask": lambda x, i: x[x > 0].sum() + x[x[:, 0] > 0],
    "nothing": lambda x, i: (x[x > math.inf] * 2, x[x > math.inf].sum()),
    "masked_select": lambda x, i: x[0].masked_select(x > -1),
    "assignment": _assigned,
}
SUPPRESSION = {
    "nms": lambda boxes, scores: ops.nms(boxes, scores, 0.3),
    "batched_nms": lambda boxes, scores: boxes[batched_nms(boxes, scores, CLASSES, 0.2)],
    "box_iou": lambda boxes, scores: ops.box_iou(boxes[:5], boxes),
}
FAMILIES = {
    "convolutions": (CONVOLUTIONS, (IMAGE, VOLUME)),
    "pools": (POOLS, (IMAGE, VOLUME)),
    "sampling": (SAMPLING, (IMAGE, VOLUME)),
    "transformers": (TRANSFORMERS, (TOKENS,)),
    "indexing": (INDEXING, (TABLE, PLACES)),
    "selection": (SELECTION, (TABLE, PLACES)),
    "suppression": (SUPPRESSION, (BOXES, SCORES)),
}
