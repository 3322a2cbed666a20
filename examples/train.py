"""Train a small network that classifies boxes. Forward, backward and Adam all run as our kernels.

Eager PyTorch trains a copy beside it, and the two losses are printed step for step.
"""

import copy

import torch
from torch import nn
from torchvision import ops

from relay_frontend.pytorch import functional

SIDE, CLASSES = 8, 3


class BoxClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()
        )
        self.pool = functional.roi_pool
        self.head = nn.Sequential(nn.Linear(16 * 2 * 2, 32), nn.ReLU(), nn.Linear(32, CLASSES))

    def forward(self, images, rois, labels):
        pooled = self.pool(self.features(images), rois, 2)
        return nn.functional.cross_entropy(self.head(pooled.flatten(1)), labels)


def batch(size=16):
    """Noise with a square in each image, whose class is the channel in which it is bright."""
    images, labels = torch.randn(size, 3, 24, 24), torch.randint(CLASSES, (size,))
    corners = torch.randint(24 - SIDE, (size, 2))
    for image, label, (x, y) in zip(images, labels, corners):
        image[label, y : y + SIDE, x : x + SIDE] += 1
    rois = torch.cat([torch.arange(size)[:, None], corners, corners + SIDE - 1], 1)
    return images, rois.float(), labels


def trainer(model, compile):
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    loss_of, update = compile(model), compile(optimizer.step)

    def step(*data):
        optimizer.zero_grad()
        loss = loss_of(*data)
        loss.backward()
        update()
        return loss.item()

    return step


torch.manual_seed(0)
model = BoxClassifier()
reference = copy.deepcopy(model)
reference.pool = ops.roi_pool
ours = trainer(model, lambda function: torch.compile(function, backend="topi_ext"))
eager = trainer(reference, lambda function: function)

losses = []
for number in range(40):
    data = batch()
    losses.append((ours(*data), eager(*data)))
    print(f"step {number:2}: loss {losses[-1][0]:.5f}, and PyTorch's {losses[-1][1]:.5f}")
assert all(abs(own - theirs) < 1e-3 for own, theirs in losses)
assert losses[-1][0] < losses[0][0] / 2
