"""Seeded random networks, compared with PyTorch. A network prints as Python, to be cut down.

python -m tests.random_networks 0 500       # seeds 0 to 499
"""

import argparse
import random
import sys
from collections import Counter

import torch
import torch.nn.functional as F
from torchvision.ops import roi_align

import relay_frontend as relay
from tests.helpers import TOLERANCE, assert_close

CHANNELS = (1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 40, 65)
SIDES = (1, 2, 3, 5, 7, 8, 9, 14, 17, 20)
MOST_ELEMENTS = 200_000
NAMES = {"torch": torch, "F": F, "roi_align": roi_align}


class Network:
    """Assignments over an image `x`, `boxes` and weights, each valid on all the `samples`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.weights, self.steps = {}, {}
        self.samples, self.dynamic_shapes = self._inputs()
        # Each sample also runs in float64, which shows the steps that amplify rounding.
        self._scopes = [
            [{"x": x.to(dtype), "boxes": boxes.to(dtype)} for dtype in (torch.float, torch.double)]
            for x, boxes in self.samples
        ]
        self._unread = []
        length = self.random.randint(3, 12)
        while len(self.steps) < length:
            self._grow()
        self.outputs = [*self._unread, *(self.operand() for _ in range(self.pick(0, 0, 1, 2)))]

    def __call__(self, x, boxes):
        scope = {**NAMES, **self.weights, "x": x, "boxes": boxes}
        for name, expression in self.steps.items():
            scope[name] = eval(expression, scope)
        return tuple(scope[name] for name in self.outputs)

    def __str__(self):
        used = " ".join(self.steps.values())
        lines = [f"# x: {tuple(x.shape)}, {len(boxes)} boxes" for x, boxes in self.samples]
        lines += [f"# dynamic: {[list(axes) for axes in self.dynamic_shapes or ()]}"]
        lines += [f"# {name}: {tuple(w.shape)}" for name, w in self.weights.items() if name in used]
        lines += [f"{name} = {text}  # {self.shape(name)}" for name, text in self.steps.items()]
        return "\n".join([*lines, f"return {', '.join(self.outputs)}"])

    def pick(self, *choices):
        return self.random.choice(choices)

    def pair(self, *choices):
        first = self.pick(*choices)
        return first, self.pick(first, self.pick(*choices))

    def shape(self, name):
        return tuple(self._scopes[0][0][name].shape)

    def axis(self, name):
        return self.random.randrange(len(self.shape(name)))

    def operand(self):
        return self.pick("x", *self.steps)

    def weight(self, *shape, scale=1.0):
        """The name of a weight, which is sometimes one that another layer has too."""
        alike = [name for name, w in self.weights.items() if w.shape == shape]
        if alike and self.pick(True, False):
            return self.pick(*alike)
        name = f"w{len(self.weights)}_"
        self.weights[name] = torch.randn(shape, generator=self.generator) * scale
        return name

    def _inputs(self):
        channels = self.pick(*CHANNELS)
        example = {"n": self.pick(1, 1, 2, 3), "k": self.pick(0, 1, 4, 9)}
        example |= {"h": self.pick(*SIDES), "w": self.pick(*SIDES)}
        dynamic = self.pick("", "", "", "nk", "hwk", "nhwk")
        # Unlike any channel count, so that export has no reason to tie them to one.
        example |= {name: {"n": 5, "k": 7, "h": 11, "w": 13}[name] for name in dynamic}
        others = {"n": (0, 1, 1, 2), "k": (0, 1, 10), "h": SIDES, "w": SIDES}
        sizes = [example]
        for _ in range(2 if dynamic else 0):
            sizes.append(example | {name: self.pick(*others[name]) for name in dynamic})
        dims = [
            {axis: torch.export.Dim(name) for axis, name in enumerate(names) if name in dynamic}
            for names in ("nchw", "k")
        ]
        return [self._sample(channels, **size) for size in sizes], tuple(dims) if dynamic else None

    def _sample(self, channels, n, k, h, w):
        k = k if n else 0
        images = torch.randint(max(n, 1), (k, 1), generator=self.generator)
        corners = (torch.rand(k, 2, 2, generator=self.generator) * 1.4 - 0.2).sort(dim=1).values
        boxes = torch.cat([images, (corners * torch.tensor([w, h])).flatten(1)], 1)
        return torch.randn(n, channels, h, w, generator=self.generator), boxes

    def _grow(self):
        """Propose a step, and keep it if PyTorch accepts it."""
        source = self.pick(self.operand(), *["x", *self.steps][-1:] * 3)
        layer = self.pick(*ANY_RANK, *IMAGES * (len(self.shape(source)) == 4))
        expression, name = layer(self, source), f"v{len(self.steps)}_"
        try:
            results = [[self._evaluate(expression, s) for s in twins] for twins in self._scopes]
        except (RuntimeError, IndexError, ValueError):
            return
        if not all(_is_usable(*twins) for twins in results):
            return
        for scopes, twins in zip(self._scopes, results):
            for scope, result in zip(scopes, twins):
                scope[name] = result
        self.steps[name] = expression
        self._unread = [*(old for old in self._unread if old not in expression), name]

    def _evaluate(self, expression, scope):
        weights = {name: w.to(scope["x"].dtype) for name, w in self.weights.items()}
        return eval(expression, {**NAMES, **weights, **scope, "roi_align": _checked_roi_align})


def _checked_roi_align(image, boxes, *options):
    """torchvision reads out of bounds where this raises."""
    if 0 in image.shape[1:] or (boxes[:, 0] >= len(image)).any():
        raise ValueError("a box has no image")
    return roi_align(image, boxes, *options)


def _is_usable(single, double):
    if not 1 <= single.dim() <= 5 or single.numel() > MOST_ELEMENTS or 0 in single.shape[1:2]:
        return False
    if not single.numel():
        return True
    scale = double.abs().max()
    return bool(scale < 1e6 and (single - double).abs().max() <= TOLERANCE / 50 * scale)


# Each layer returns an expression of the value named `v`.


def convolution(net, v):
    channels = max(net.shape(v)[1], 1)
    groups = net.pick(1, 1, channels, net.pick(*(g for g in (1, 2, 3, 4) if channels % g == 0)))
    filters = groups * net.pick(1, 2, 5) if groups > 1 else net.pick(channels, *CHANNELS)
    shape = (filters, channels // groups, *net.pair(1, 1, 2, 3, 3, 5))
    weight = net.weight(*shape, scale=torch.Size(shape[1:]).numel() ** -0.5)
    window = net.pair(1, 1, 1, 2, 3), net.pair(0, 1, 1, 2), net.pair(1, 1, 1, 2)
    options = ", ".join(map(repr, net.pick(window, window, (1, "same", 1))))
    return f"F.conv2d({v}, {weight}, {net.pick(None, net.weight(filters))}, {options}, {groups})"


def wide_convolution(net, v):
    """The kind that Winograd's algorithm takes."""
    weight = net.weight(net.pick(32, 40, 64), net.shape(v)[1], 3, 3, scale=0.1)
    return f"F.conv2d({v}, {weight}, padding={net.pair(0, 1, 1, 2)})"


def pooling(net, v):
    window = f"{v}, {net.pair(1, 2, 3)}, {net.pair(1, 2, 3)}, {net.pair(0, 1)}"
    ceil_mode = net.pick(True, False)
    return net.pick(
        f"F.max_pool2d({window}, {net.pair(1, 1, 2)}, {ceil_mode})",
        f"F.avg_pool2d({window}, {ceil_mode}, {net.pick(True, False)}, {net.pick(None, None, 3)})",
        f"F.adaptive_avg_pool2d({v}, {net.pair(1, 2, 3, 7)})",
    )


def unfold(net, v):
    options = net.pair(1, 2, 3), net.pair(1, 1, 2), net.pair(0, 1), net.pair(1, 1, 2)
    return f"F.unfold({v}, *{options})"


def regions(net, v):
    options = net.pair(1, 2, 3, 7), net.pick(1.0, 0.5), net.pick(-1, 1, 2), net.pick(True, False)
    return f"roi_align({v}, boxes, *{options})"


def batch_norm(net, v):
    mean, variance, weight, bias = (net.weight(*net.shape(v)[1:2]) for _ in range(4))
    return f"F.batch_norm({v}, {mean}, {variance}.abs() + 0.5, {weight}, {bias})"


def product(net, v):
    features, filters = net.shape(v)[-1], net.pick(*CHANNELS)
    if features > 2000:
        return f"{v}.mean(-1)"
    weight, bias = net.weight(filters, features, scale=0.3), net.pick(None, net.weight(filters))
    linear = f"F.linear({v}, {weight}, {bias})"
    gram = [f"{v} @ {v}.transpose(-1, -2)"] if len(shape := net.shape(v)) > 1 else []
    return net.pick(linear, linear, f"{weight}.T", *gram * (max(shape) < 200))


def activation(net, v):
    name = net.pick("relu", "relu", "relu6", "hardswish", "silu", "gelu", "tanh", "leaky_relu")
    return net.pick(*[f"F.{name}({v})"] * 3, f"1 - {v} * 0.5", f"{v} * ({v} > 0.3)")


def arithmetic(net, v):
    shape = net.shape(v)
    partial = [net.pick(1, size) for size in shape[net.axis(v) :]]
    alike = [name for name in ("x", *net.steps) if net.shape(name) == shape]
    by_channel = net.weight(*shape[1:2], *[1] * len(shape[2:]))
    other = net.pick(net.pick(*alike), net.operand(), net.weight(*partial), by_channel)
    form = net.pick("{} + {}", "{} + {}", "{} * {}", "{} - {}", "torch.maximum({}, {})")
    return form.format(*net.random.sample([v, other], 2))


def reduction(net, v):
    axes = sorted({net.axis(v), net.axis(v)})
    return net.pick(
        f"{v}.{net.pick('sum', 'mean', 'amax', 'amin')}({axes}, {net.pick(True, False)})",
        f"{v} * {v}.mean({axes}, True).sigmoid()",
        f"{v}.{net.pick('softmax', 'log_softmax')}({net.axis(v)})",
    )


def view(net, v):
    rank, (first, last) = len(net.shape(v)), sorted([net.axis(v), net.axis(v)])
    return net.pick(
        f"{v}.permute({net.random.sample(range(rank), rank)})",
        f"{v}.transpose({first}, {last})",
        f"{v}.flatten({first}, {last})",
        f"{v}.unflatten({first}, {net.pick((2, -1), (-1, 2), (-1, 3), (4, -1))})",
        f"{v}.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)",
        f"{v}.transpose({first}, {last}).reshape({v}.shape)",
        f"{v}.unsqueeze({net.random.randint(0, rank)})",
        f"{v}.repeat({[net.pick(1, 1, 2) for _ in range(rank)]})",
    )


def cut(net, v):
    span = f"{net.pick('', 1, 2, -3)}:{net.pick('', '', -1, 4)}:{net.pick('', '', 2, 3)}"
    return f"{v}[{':, ' * net.axis(v)}{net.pick(span, span, span, 0, -1)}]"


def join(net, v):
    parts = ", ".join(net.pick(v, net.operand(), f"{v}.relu()") for _ in range(net.pick(1, 2)))
    widths = [net.pick(0, 1, 2, -1) for _ in range(net.pick(2, 4, 6))]
    return net.pick(
        f"torch.{net.pick('cat', 'cat', 'stack')}([{v}, {parts}], {net.axis(v)})",
        f"F.pad({v}, {widths}, value={net.pick(0, 0, 1.5)})",
    )


IMAGES = (*[convolution] * 4, wide_convolution, pooling, pooling, unfold, regions, batch_norm)
ANY_RANK = (product, *[activation, arithmetic, view] * 2, reduction, cut, join, batch_norm)


def check(network):
    """Compile `network`, and compare it with PyTorch on each of its samples."""
    model = relay.compile(
        lambda x, boxes: network(x, boxes),
        network.samples[0],
        dynamic_shapes=network.dynamic_shapes,
    )
    for sample in network.samples:
        assert_close(model(*sample), network(*sample))


def outcome(network):
    """A verdict, and why. A model may limit a dynamic size, which is then "refused"."""
    try:
        check(network)
    except Exception as error:
        is_limit = network.dynamic_shapes and "does not hold for" in str(error)
        return "refused" if is_limit else "WRONG", f"{type(error).__name__}: {error}"
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description="Compare random networks with PyTorch.")
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    seeds, counts = parser.parse_args(), Counter()
    for seed in range(seeds.start, seeds.stop):
        print(f"seed {seed}:", end=" ", flush=True)  # first, so that a crash has a seed
        network = Network(seed)
        verdict, reason = outcome(network)
        print(verdict, reason[:500], *[f"\n{network}"] * (verdict == "WRONG"), flush=True)
        counts[verdict] += 1
    print(dict(counts))
    return 1 if counts["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
