"""Bidirectional layers as a declaration and its reference, for the rules of each target."""

import torch
from torch import nn

from topi_ext.nn.packing import pack_weight
from topi_ext.nn.recurrent import PANEL, recurrence


def lstm(steps, batch, units, width=0):
    """`declare`, `reference` and their tensors. The input is the gates' own part, as it is."""
    layer = nn.LSTM(8 * units, units, bias=False, bidirectional=True, proj_size=width)
    layer.requires_grad_(False)
    layer.weight_ih_l0[:], layer.weight_ih_l0_reverse[:] = torch.eye(8 * units).chunk(2)
    names = ["weight_hh_l0", "weight_hr_l0"][: 1 + bool(width)]
    weights = [torch.stack([getattr(layer, n), getattr(layer, f"{n}_reverse")]) for n in names]
    states = torch.randn(2, batch, width or units), torch.randn(2, batch, units)

    def declare(given, hidden, cell, *weights):
        own, *projection = (
            pack_weight(weight, (0, 2, 1), width=PANEL, batch_axes=1, groups=gates)
            for weight, gates in zip(weights, (4, 1))
        )
        options = {"gates": "ifgo", "direction": "bidirectional"}
        return recurrence(given, own, hidden, cell, *projection, **options)[0]

    def reference(given, hidden, cell, *_):
        return layer(given, (hidden, cell))[0]

    return declare, reference, torch.randn(steps, batch, 8 * units), *states, *weights
