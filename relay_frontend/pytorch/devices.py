"""What to build for, and where to run, for tensors on PyTorch's devices."""

from collections.abc import Iterable

import torch


def home_of(devices: Iterable[torch.device | str]) -> torch.device:
    """The one GPU among `devices`, or else the CPU."""
    others = sorted({torch.device(device) for device in devices} - {torch.device("cpu")}, key=str)
    if foreign := [device.type for device in others if device.type not in ("cpu", "cuda")]:
        raise ValueError(f"cannot compile for the device {foreign[0]}")
    gpus = [device for device in others if device.type == "cuda"]
    if len(gpus) > 1:
        raise ValueError(
            f"a graph runs on one GPU, but this has tensors on {gpus[0]} and {gpus[1]}"
        )
    return gpus[0] if gpus else torch.device("cpu")


def target_for(device: torch.device) -> str:
    """A machine's GPUs need not be alike, and plain "cuda" means the first."""
    if device.type != "cuda":
        return "llvm"
    return "cuda -arch=sm_{}{}".format(*torch.cuda.get_device_capability(device))
