"""The kit's work. Both machines make each case from a seed, so no weight is packed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torchvision

from relay_frontend.pytorch import demo
from relay_frontend.pytorch.seeding import fixed_seed, seeded
from tests.relay_frontend.pytorch.importer import library
from tests.topi_ext.gradients import backward_passes

from .. import work
from ..work import Work

FAMILIES = library.FAMILIES | backward_passes.FAMILIES


@dataclass(frozen=True)
class Case:
    create: Callable[[], Work]
    target: float | None = None  # our least speed on an H100, over PyTorch's with TF32 off
    is_timed: bool = True

    def load(self) -> Work:
        with fixed_seed():
            return self.create()


def _network(name: str, batch: int) -> Work:
    shape = (batch, 3, 224, 224)
    return seeded(partial(torchvision.models.get_model, name), shape), (torch.randn(shape),)


def _detector(name: str) -> Work:
    create = partial(torchvision.models.get_model, name, weights_backbone=None)
    return seeded(create), ([torch.rand(3, 480, 640)],)


def _family(name: str) -> Work:
    cases, args = FAMILIES[name]
    return work.Call(lambda *args: [case(*args) for case in cases.values()]), args


CASES = {
    **{name: Case(partial(_family, name), is_timed=False) for name in FAMILIES},
    **{
        name: Case(partial(getattr(work, name), 1))
        for name in ("roi_pool", "deform_conv2d", "nms", "fold")
    },
    **{
        f"{name}_backward": Case(partial(work.backward, name))
        for name in ("roi_align", "roi_pool", "deform_conv2d")
    },
    "vit_b_16": Case(partial(_network, "vit_b_16", 1)),
    "maskrcnn": Case(partial(_detector, "maskrcnn_resnet50_fpn")),
    "demo": Case(demo.model),
    "roi_align": Case(partial(work.roi_align, 1), 2),
    "unfold": Case(partial(work.unfold, 8), 1.5),
    "resnet18": Case(partial(_network, "resnet18", 1)),
    "mobilenet_v2": Case(partial(_network, "mobilenet_v2", 1)),
    "resnet50": Case(partial(_network, "resnet50", 1), 2),
    "resnet50_batch32": Case(partial(_network, "resnet50", 32), 0.7),
}
