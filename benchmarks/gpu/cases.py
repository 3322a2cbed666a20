"""The kit's work. Both machines make each case from a seed, so float32 weights are not packed."""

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
from . import small_work

FAMILIES = library.FAMILIES | backward_passes.FAMILIES
_PERIOD = 3079  # a prime above any layer's width, so that no two of its channels are alike


@dataclass(frozen=True)
class Case:
    create: Callable[[], Work]
    precision: str = "float32"
    aim: float | None = None  # our least speed on an H100, over PyTorch's at that precision
    is_timed: bool = True
    peer_replays: bool = False  # whether PyTorch is timed as a CUDA graph too
    rule: str | None = None  # one that must take a part of it
    has_own_schedule: bool = False  # for the user's operator

    def load(self) -> Work:
        with fixed_seed():
            return self.create()


def _network(name: str, batch: int) -> Work:
    shape = (batch, 3, 224, 224)
    return seeded(partial(torchvision.models.get_model, name), shape), (torch.randn(shape),)


def _compressible_network(name: str, batch: int) -> Work:
    """Only the compiler can narrow weights, so these are packed: they repeat, to compress well."""

    def create() -> torch.nn.Module:
        module = torchvision.models.get_model(name)
        for weight in module.parameters():
            flat = weight.data.view(-1)
            flat.copy_(flat[torch.arange(len(flat)) % _PERIOD])
        return module

    shape = (batch, 3, 224, 224)
    module = seeded(create, shape)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and layer.running_var is not None:
            layer.running_var.fill_(layer.running_var.mean())  # it is folded into the weights
    return module, (torch.randn(shape),)


def _detector(name: str) -> Work:
    create = partial(torchvision.models.get_model, name, weights_backbone=None)
    return seeded(create), ([torch.rand(3, 800, 1216)],)


def _family(name: str) -> Work:
    cases, args = FAMILIES[name]
    return work.Call(lambda *args: [case(*args) for case in cases.values()]), args


def _classifier(name: str, batch: int, precision: str, aim: float | None = None) -> Case:
    network = _network if precision == "float32" else _compressible_network
    return Case(partial(network, name, batch), precision, aim, peer_replays=batch == 1)


# In the order in which they run, so that a run which is cut short has what matters most.
CASES = {
    **{
        f"rule_{rule}": Case(create, is_timed=False, rule=rule)
        for rule, create in small_work.FOR_RULES.items()
    },
    **{
        f"products_{precision}": Case(small_work.products, precision, is_timed=False)
        for precision in ("float32", "high", "float16", "bfloat16", "int8")
    },
    **{
        f"attention_{precision}": Case(small_work.attention, precision, rule="attention")
        for precision in ("high", "float16", "bfloat16")
    },
    "resnet50_batch32_high": _classifier("resnet50", 32, "high", 1.2),
    "resnet50_batch32_float16": _classifier("resnet50", 32, "float16", 1.2),
    "resnet50_float16": _classifier("resnet50", 1, "float16", 1.5),
    "vit_b_16_batch32_float16": _classifier("vit_b_16", 32, "float16", 0.9),
    "maskrcnn": Case(partial(_detector, "maskrcnn_resnet50_fpn"), aim=2),
    "roi_align": Case(partial(work.roi_align, 1), aim=2),
    "own_operator": Case(small_work.own_operator),
    "own_schedule": Case(small_work.own_operator, rule="own schedule", has_own_schedule=True),
    **{
        f"{name}_backward": Case(partial(work.backward, name))
        for name in ("roi_align", "roi_pool", "deform_conv2d")
    },
    **{name: Case(partial(_family, name), is_timed=False) for name in FAMILIES},
    **{
        name: Case(partial(getattr(work, name), 1))
        for name in ("roi_pool", "deform_conv2d", "nms", "fold")
    },
    "demo": Case(demo.model),
    "unfold": Case(partial(work.unfold, 8), aim=1.5),
    "resnet18": _classifier("resnet18", 1, "float32"),
    "mobilenet_v2": _classifier("mobilenet_v2", 1, "float32"),
    "resnet50": _classifier("resnet50", 1, "float32", 2),
    "resnet50_batch32": _classifier("resnet50", 32, "float32", 0.7),
}
