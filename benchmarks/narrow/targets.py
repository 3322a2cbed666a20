"""The least speeds that we aim for on this kind of CPU."""

from .. import cpu
from .networks import PRETRAINED

_OVER_PEERS = {
    "vgg16": {"bfloat16": 2, "int8": 1.4},
    "resnet18": {"bfloat16": 1.6, "int8": 1.2},
    "resnet50": {"bfloat16": 1.25, "int8": 1.1},
    "mobilenet_v2": {"bfloat16": 1.1, "int8": 1.1},
    "efficientnet_b0": {"bfloat16": 1.4, "int8": 1.5},
    "vit_b_16": {"bfloat16": 1.1, "int8": 1.1},
    "ssd300_vgg16": {"bfloat16": 2, "int8": 1.5},
    "fasterrcnn_resnet50_fpn": {"bfloat16": 2, "int8": 1.5},
}
_SLIM_LEAD = 1.05  # with AMX, and in int8 without VNNI
_INT16_GAIN = 1.4  # ResNet-50's, on an AMD CPU with no bfloat16
_CASE_OF_SPEC = {spec: name for name, spec in PRETRAINED.items()}


def over_peers(spec: str, precision: str) -> float | None:
    """Over the faster peer. None where we set no aim, or the peers lack that precision."""
    aims = _OVER_PEERS.get(_case(spec))
    if aims is None or (precision == "bfloat16" and not cpu.has_bfloat16()):
        return None
    if cpu.has_amx() or (precision == "int8" and not cpu.has_int8()):
        return _SLIM_LEAD
    return aims[precision]


def over_float32(spec: str, precision: str) -> float:
    """Over our own float32, to which no precision may lose."""
    uses_int16 = precision == "bfloat16" and not cpu.has_bfloat16()
    return _INT16_GAIN if uses_int16 and cpu.is_amd() and _case(spec) == "resnet50" else 1


def _case(spec: str) -> str:
    return _CASE_OF_SPEC.get(spec, spec.removeprefix("torchvision:"))
