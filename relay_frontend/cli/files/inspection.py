"""What a saved model says of itself, as plain data."""

import collections
import dataclasses
import os
from typing import Any

from relay_frontend.runtime import model_file
from relay_frontend.runtime.precision_table import PrecisionRecord
from relay_frontend.runtime.saved.metadata_types import Metadata
from schedules.host.machine import is_supported


def facts_of(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file is checked for damage, but need not suit this machine."""
    members = model_file.read_members(path, mapped=True)
    descriptions = model_file.descriptions_in(members, os.fspath(path))
    first = descriptions[0]
    signature = dataclasses.asdict(first.signature)
    return {
        "format_version": first.format_version,
        "tvm_version": first.tvm_version,
        **{key: signature[key] for key in ("inputs", "outputs", "ranges")},
        "targets": list(map(_target, descriptions)),
        "preprocessing": first.preprocessing,
        "frames": first.frames,
        "labels": first.labels,
        "random_weights": first.random_weights,
        "bytes": {
            "file": os.path.getsize(path),
            "weights": sum(
                len(data) for name, data in members.items() if name.startswith("weights")
            ),
            "code": sum(len(data) for name, data in members.items() if name.endswith(".so")),
        },
    }


def _target(metadata: Metadata) -> dict[str, Any]:
    machine = metadata.machine
    record = metadata.precision or PrecisionRecord()
    return {
        "kind": machine.kind,
        "architecture": machine.architecture,
        "cpu": machine.cpu,
        "features": machine.features,
        "gpus": [machine.gpu, *machine.later_gpus] if machine.gpu else [],
        "runs_here": None if machine.gpu else is_supported(machine),  # asking would start CUDA
        "kernels": len(metadata.kernels),
        "precision": {
            "layers": dict(collections.Counter(layer.arithmetic for layer in record.layers)),
            "error": record.error,
        },
    }
