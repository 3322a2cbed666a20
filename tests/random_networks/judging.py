"""Compile a random network, and compare it with PyTorch."""

import re

import torch

import relay_frontend as relay
from tests.helpers import assert_close

_LIMITS = "captured for other|but must be at least|copies depends on the sizes|sizes are all 0"


def check(network, target="llvm"):
    """Compare on each of the network's samples. Returns the model, and its refusals of sizes."""
    model = relay.compile(
        lambda x, boxes: network(x, boxes),
        network.samples[0],
        target=target,
        dynamic_shapes=network.dynamic_shapes,
    )
    results, refusals = [], []
    for x, boxes in network.samples:
        try:
            # This leaves NaN in the model's memory, for any kernel that reads what it never wrote.
            model(torch.full_like(x, torch.nan), boxes)
        except ValueError as error:
            # Export may limit a dynamic size, but never so as to rule out the example.
            if not results or not re.search(_LIMITS, str(error)):
                raise
            refusals.append(str(error))
            continue
        inputs = x.clone(), boxes.clone()
        results.append((model(*inputs), network(x, boxes)))
        assert torch.equal(inputs[0], x) and torch.equal(inputs[1], boxes), "an input was changed"
    for got, want in results:  # only now, since no later call may change a result
        assert_close(got, want)
    return model, refusals


def outcome(network, target):
    """A verdict, and why. "refused" means right at every size but those that export ruled out."""
    try:
        _, refusals = check(network, target)
    except Exception as error:
        return "WRONG", f"{type(error).__name__}: {error}"
    return ("refused", refusals[0]) if refusals else ("right", "")
