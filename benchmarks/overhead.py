"""What a call from Python costs: the time of a model that does next to nothing."""

import statistics
import timeit

import torch

import relay_frontend as relay


def measure() -> bool:
    x = torch.ones(8)
    model = relay.compile(lambda x: -x, (x,))
    array = x.numpy()
    seconds = statistics.median(timeit.repeat(lambda: model(array), number=1, repeat=20_000))
    print(f"  {seconds * 1e6:.0f} microseconds a call (target 50)")
    return bool((model(array) == -1).all())
