"""Who races us at each precision, and the files that they run."""

import inspect
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

from .. import cpu, engines, race
from . import quantisers
from .cache import kept
from .networks import Network

PEERS = {
    "bfloat16": (engines.OPENVINO_DEFAULT,),  # ONNX Runtime has no 16-bit path on CPUs
    "int8": (engines.ONNX_RUNTIME_INT8, engines.OPENVINO_INT8),
}
_QUANTISERS = {
    engines.ONNX_RUNTIME_INT8: quantisers.for_onnx_runtime,
    engines.OPENVINO_INT8: quantisers.for_openvino,
}
_LIBRARIES = ("nncf", "onnx", "onnxruntime", "openvino")


def environment() -> list[str]:
    """What a peer's results depend on, other than the model and its data."""
    return [cpu.name(), *cpu.flags(), *map(version, _LIBRARIES)]


def prepare(
    network: Network, names: Sequence[str], onnx_file: Path, cache: Path
) -> dict[str, Path]:
    """The folder that each peer opens. One that fails is reported, and left out."""
    samples = [
        [tensor.numpy() for tensor in pytree.tree_leaves(args)] for args in network.calibration
    ]
    arguments = (onnx_file.resolve(), samples, _is_transformer(network.module))
    folders = {}
    for name in names:
        if name not in _QUANTISERS:
            folders[name] = onnx_file.parent
            continue
        quantiser = _QUANTISERS[name]
        key = [inspect.getsource(quantiser), arguments, environment()]
        make = partial(race.in_new_process, quantisers.in_scratch_folder, quantiser, *arguments)
        try:
            folders[name] = kept(cache.resolve(), f"{network.spec} {name}", key, make)
        except Exception as failure:
            race.report_failure(name, failure)
    return folders


def _is_transformer(module: torch.nn.Module) -> bool:
    return any("Attention" in type(layer).__name__ for layer in module.modules())
