"""A seeded random network. It prints as Python, to be cut down."""

import random

import torch
import torch.nn.functional as F
from torchvision.ops import roi_align

from schedules.tuning.closeness import relative_errors
from tests.helpers import TOLERANCE
from tests.random_networks import edges
from tests.random_networks.layers import ANY_RANK, CHAINS, CHANNELS, IMAGES

SIDES = (1, 2, 3, 5, 7, 8, 9, 14, 17, 20)
MOST_ELEMENTS = 200_000
NAMES = {"torch": torch, "F": F, "roi_align": roi_align}


class Network:
    """Assignments over an image `x`, `boxes` and weights, each valid on all the `samples`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.weights, self.steps = {}, {}
        # Passes that keep a map in the cache only act on one that outgrows it.
        self.is_large = self.pick(*[False] * 7, True)
        self.has_edges = seed % 4 == 1
        self.samples, self.dynamic_shapes = self._inputs()
        # Each sample also runs in float64, which shows the steps that amplify rounding.
        self._scopes = [
            [{"x": x.to(dtype), "boxes": boxes.to(dtype)} for dtype in (torch.float, torch.double)]
            for x, boxes in self.samples
        ]
        self._unread = []
        length = self.random.randint(3, 5 if self.is_large else 10)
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
        if self.is_large:
            channels, dynamic = self.pick(*CHANNELS[-6:]), ""
            example |= {"n": self.pick(1, 2), "h": self.pick(64, 67, 75), "w": self.pick(56, 61)}
        if self.has_edges and self.pick(True, False):  # wide and large enough for Winograd
            channels = 64
            example |= {"n": 1, "h": self.pick(28, 30), "w": self.pick(28, 33)}
            dynamic = self.pick("", "", "nk", "hwk")
        # Unlike any channel count, so that export has no reason to tie them to one.
        unlike = {"n": 5, "k": 7} | ({"h": 27, "w": 29} if channels == 64 else {"h": 11, "w": 13})
        example |= {name: unlike[name] for name in dynamic}
        others = {"n": (0, 1, 1, 2), "k": (0, 1, 10), "h": SIDES, "w": SIDES}
        sizes = [example]
        if dynamic:
            # A step that fits only the example's size and 1 would fix that size. This rules it out.
            sizes.append(example | {name: example[name] + self.pick(1, 2, 6) for name in dynamic})
            for _ in range(2):
                sizes.append(example | {name: self.pick(*others[name]) for name in dynamic})
        if self.has_edges:
            sizes += [example] * 3  # each is filled in its own way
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
        x = torch.randn(n, channels, h, w, generator=self.generator)
        return self.pick(*edges.FILLINGS)(self, x) if self.has_edges else x, boxes

    def _grow(self):
        """Propose a step, and keep it if PyTorch accepts it."""
        source = self.pick(self.operand(), *["x", *self.steps][-1:] * 3)
        is_image = len(self.shape(source)) == 4
        layer = self.pick(*ANY_RANK, *IMAGES * is_image, *CHAINS * 6 * (is_image and self.is_large))
        if self.has_edges and self.pick(True, False):
            layer = self.pick(*edges.ANY_RANK, *edges.IMAGES * is_image)
        expression, name = layer(self, source), f"v{len(self.steps)}_"
        try:
            results = [[self._evaluate(expression, s) for s in twins] for twins in self._scopes]
        except (RuntimeError, IndexError, ValueError, AssertionError):
            return
        most = MOST_ELEMENTS * (5 if self.is_large or self.has_edges else 1)
        largest = 1e12 if self.has_edges else 1e6
        if not all(_is_usable(*twins, most, largest) for twins in results):
            return
        if self.has_edges and not all(_is_steady(*twins) for twins in results):
            return
        if "unshuffle" in expression and not all(single.numel() for single, _ in results):
            return  # PyTorch gives an empty input back in its own shape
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


def _is_steady(single, double):
    """Beside a spike, a sum that cancels is mostly rounding, in PyTorch too."""
    errors = relative_errors(single.double().numpy(), double.double().numpy())
    return not (errors > TOLERANCE / 20).any()


def _is_usable(single, double, most_elements, largest):
    if not 1 <= single.dim() <= 5 or single.numel() > most_elements or 0 in single.shape[1:2]:
        return False
    if not single.numel():
        return True
    scale = double.abs().max()
    return bool(scale < largest and (single - double).abs().max() <= TOLERANCE / 50 * scale)
