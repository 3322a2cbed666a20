"""Our kernels inside ordinary PyTorch training: `python -m benchmarks.training`."""

import copy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import nn

from relay_frontend.pytorch import functional
from relay_frontend.pytorch.seeding import fixed_seed, seeded
from relay_frontend.pytorch.verify.compare import LIMIT, relative_error

from . import work

_ROUNDS = 9
_FIRST_CALL = """if True:
    import time, torch
    start = time.perf_counter()
    from relay_frontend.pytorch import functional
    functional.roi_align(torch.ones(1, 256, 9, 9), torch.zeros(1, 5), 7, 1 / 8, 2, True)
    print(time.perf_counter() - start)
"""


def between_layers(name: str, target: float) -> None:
    """Only the operator's two passes are timed, each straight after PyTorch's own work."""
    if name == "deform_conv2d":
        layer, (x, offset) = work.deform_conv2d(2)
        args = x, offset, layer.weight, layer.bias
        options = dict[str, Any](padding=1)
    else:
        x, rois = work.roi_align(2)[1]
        args = (x,)
        options = dict(boxes=rois[:512], output_size=7, spatial_scale=1 / 8)
        options |= dict(sampling_ratio=2, aligned=True) if name == "roi_align" else {}

    def step(library: Any) -> tuple[float, list[torch.Tensor]]:
        inputs = [(arg.detach() * 2).requires_grad_() for arg in args]
        forward, result = _timed(lambda: getattr(library, name)(*inputs, **options))
        grad = result.detach().sin()
        backward, gradients = _timed(lambda: torch.autograd.grad(result, inputs, grad))
        return forward + backward, [result.detach(), *gradients]

    _race(
        f"{name}, forward and backward",
        lambda: step(functional),
        lambda: step(torchvision.ops),
        target,
    )


def resnet18_step() -> None:
    model = seeded(torchvision.models.resnet18, (1, 3, 224, 224)).train().requires_grad_()
    images, labels = torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))

    def trainer(module: nn.Module) -> Callable[[], tuple[float, list[torch.Tensor]]]:
        optimizer = torch.optim.SGD(module.parameters(), lr=1e-3)

        def step() -> list[torch.Tensor]:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(module(images), labels)
            loss.backward()
            optimizer.step()
            return [loss.detach()]

        return lambda: _timed(step)

    strict = {"fallback": False}  # or PyTorch's kernels could be timed as ours
    ours = trainer(torch.compile(copy.deepcopy(model), backend="topi_ext", options=strict))
    _race("a step of ResNet-18, batch 8", ours, trainer(model), 1)


def overheads() -> None:
    x = torch.ones(1, 4, 2, 2)
    rois = torch.zeros(1, 5)
    times = [_timed(lambda: functional.roi_align(x, rois, 1, 1.0, 2))[0] for _ in range(5000)]
    print(f"a call that does next to nothing: {statistics.median(times) * 1e6:.0f} us (target 100)")
    firsts = [float(subprocess.check_output([sys.executable, "-c", _FIRST_CALL])) for _ in range(2)]
    print(f"import and first call, with a warm cache: {firsts[-1]:.2f} s (target 2)")


def _timed(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def _race(title: str, ours: Callable[[], Any], theirs: Callable[[], Any], target: float) -> None:
    error = max(map(relative_error, (x.numpy() for x in ours()[1]), theirs()[1]))
    if error > LIMIT:
        sys.exit(f"{title}: WRONG, the error is {error:.1e}")
    own, peer = map(statistics.median, zip(*((ours()[0], theirs()[0]) for _ in range(_ROUNDS))))
    print(
        f"{title}: {own * 1e3:.1f} ms, {peer / own:.2f}x PyTorch's speed (target {target}x), "
        f"error {error:.1e}"
    )


if __name__ == "__main__":
    with fixed_seed():
        for operator, least in dict(roi_align=8, roi_pool=3, deform_conv2d=3).items():
            between_layers(operator, least)
        overheads()
        resnet18_step()
