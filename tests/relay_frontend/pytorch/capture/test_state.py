"""What a model keeps between calls: capture leaves it alone, and refuses a model that reads it."""

import dataclasses
import functools
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn

from relay_frontend.pytorch.capture.objects.preserving import preserved
from relay_frontend.pytorch.capture.program import capture
from tests.helpers import assert_matches_torch

X = torch.arange(6.0).reshape(2, 3)
GRIDS = {}
last_grid = None


def grid(width):
    return torch.arange(width) * 2.0


cached_grid = functools.lru_cache(maxsize=4)(grid)


@dataclasses.dataclass(slots=True)
class Memo:
    grid: object = None


class Caching(nn.Module):
    """Fills a cache of each kind on its first call."""

    shared = None

    def __init__(self):
        super().__init__()
        self.memo, self.by_width, self.slots = Memo(), {}, [None]

    @functools.cached_property
    def lazy(self):
        return grid(3)

    @staticmethod
    @functools.cache
    def static(width):
        return grid(width)

    def by_default(self, width, table={}):  # noqa: B006
        return table.setdefault(width, grid(width))

    def forward(self, x, fails=False):
        global last_grid
        width = x.shape[1]
        if not hasattr(self, "grid"):
            self.grid = grid(width).to(x)
            self.register_buffer("ones", x.new_ones(width), persistent=False)
            self.slots[0] = self.memo.grid = grid(width)
        if Caching.shared is None:
            Caching.shared = last_grid = grid(width)
        parts = [self.grid, self.ones, self.slots[0], self.memo.grid, self.shared, last_grid]
        parts += [table.setdefault(width, grid(width)) for table in (GRIDS, self.by_width)]
        parts += [self.lazy, self.static(width), cached_grid(width), self.by_default(width)]
        if fails:
            raise RuntimeError("on purpose")
        return x + sum(parts)


@pytest.mark.parametrize("fails", [False, True])
def test_caches_are_left_as_they_were(fails):
    module, own_entry = Caching(), cached_grid(7)
    names, by_width = list(vars(module)), module.by_width
    if fails:
        with pytest.raises(ValueError, match="on purpose"):
            capture(module, (X, True))
    else:
        capture(module, (X,))
    assert list(vars(module)) == names and module.by_width is by_width
    assert not by_width and not GRIDS and not list(module.buffers())
    assert Caching.shared is last_grid is module.memo.grid is module.slots[0] is None
    assert cached_grid(7) is own_entry
    with preserved(module):
        result = module(X)
    assert type(result) is torch.Tensor and torch.equal(result, X + 11 * grid(3) + 1)


def test_random_numbers_flags_and_arrays_are_put_back():
    layer, counts, own = nn.Dropout(), np.zeros(2), np.random.default_rng(0)

    def run():
        layer.eval()
        counts[0] += 1
        return random.random(), np.random.rand(), own.random(), torch.rand(1).item()

    with preserved(run):
        first = run()
    assert layer.training and not counts.any()
    assert run() == first


class Keeping(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.n, self.last, self.history = step, 0, None, []
        self.turns = itertools.cycle([1, 2]) if step is takes_turns else None
        self.counts, self.table, self.rate = np.zeros(2), {}, 1.0
        self.inner = nn.Module()
        self.inner.register_buffer("total", torch.zeros(3))
        self.inner.register_buffer("grid", None)

    def forward(self, x):
        return self.step(self, x)


def counts(self, x):
    self.n += 1
    return x * self.n


def warms_up(self, x):
    self.n += 1
    return x if self.n < 100 else x * 2


def alternates(self, x):
    self.n = 1 - self.n
    return x + 1 if self.n else x


def remembers_the_first(self, x):
    self.last = x if self.last is None else self.last
    return x - self.last


def looks_far_back(self, x):
    self.history.append(x)
    return x - self.history[-9] if len(self.history) > 9 else x + 0


def replaces_a_buffer(self, x):
    self.inner.total = self.inner.total + x[0]
    return x + self.inner.total


def adds_to_a_cache(self, x):
    self.last = torch.zeros(2, 3) if self.last is None else self.last
    self.last[0] += 1
    return x + self.last


def takes_turns(self, x):
    return x * next(self.turns)


def keeps_a_window(self, x):
    self.history.append(x)
    self.history = self.history[-5:]
    return x * 2 if len(self.history) == 5 else x + 0


def counts_in_an_array(self, x):
    self.counts[0] += 1
    return x * 2 if self.counts[0] > 5 else x + 0


def counts_in_a_table(self, x):
    self.table[len(self.table)] = x
    return x * 2 if len(self.table) > 5 else x + 0


def decays_on_a_schedule(self, x):
    y, self.n = x * self.rate, self.n + 1
    if self.n % 100 == 0:
        self.rate /= 2
    return y


def decays_a_buffer(self, x):
    y, self.n = x * self.inner.total, self.n + 1
    if self.n % 100 == 0:
        self.inner.total.mul_(0.5)
    return y


def adds_through_a_view(self, x):
    y, self.n = x + 1, self.n + 1
    if self.n > 100:
        y[0].add_(self.n)
    return y


def sometimes_flips(self, x):
    return x.flip(1) if random.random() < 0.02 else x + 0


def seldom_skips(self, x):
    return x * 2 if np.random.rand() < 0.98 else x + 0


def draws(self, x):
    return x * random.random()


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (counts, "self.n"),
        (warms_up, "self.n"),
        (alternates, "self.n"),
        (remembers_the_first, "self.last"),
        (looks_far_back, "self.history"),
        (replaces_a_buffer, "total"),
        (adds_to_a_cache, "self.last"),
        (takes_turns, "self.turns"),
        (draws, "random"),
        (sometimes_flips, "random"),
        (seldom_skips, "numpy.random"),
        (keeps_a_window, "self.history"),
        (counts_in_an_array, "self.counts"),
        (counts_in_a_table, "self.table"),
        (decays_on_a_schedule, "self.n"),
        (decays_a_buffer, "self.n"),
        (adds_through_a_view, "self.n"),
    ],
)
def test_state_is_refused_by_name(step, name):
    module = Keeping(step)
    with pytest.raises(ValueError, match=f"changes .*{name} .*keeps no state"):
        capture(module, (X,))
    assert (module.n, module.last, module.history) == (0, None, [])


def test_records_that_no_result_reads_are_not_state():
    def step(self, x):
        self.n += 1
        self.last = x.relu()
        self.history.append(self.last)
        if self.inner.grid is None:
            self.inner.grid = torch.zeros(x.shape[1])
            self.inner.grid[1:] += torch.tensor([1.0, 2.0])
        return self.last + self.inner.grid

    assert_matches_torch(Keeping(step), X)


def test_branches_on_a_counter_that_no_result_depends_on_are_not_state():
    def step(self, x):
        self.n += 1
        self.counts[0] += 1
        self.rate = max(self.rate, self.n)
        self.history = [*self.history[-3:], self.n]
        self.last = x if self.last is None else torch.maximum(self.last, x).detach()
        if self.n % 100 == 0:
            self.table["report"] = f"{self.n} calls"
        return x * 2

    module = Keeping(step)
    assert torch.equal(capture(module, (X,)).program.module()(X), X * 2)
    assert (module.n, module.history, module.table) == (0, [], {}) and not module.counts.any()


@pytest.mark.parametrize(
    "write",
    [
        lambda t: torch.add(t, 1, out=t),
        lambda t: nn.functional.relu(t, inplace=True),
        lambda t: nn.init.uniform_(t),
        lambda t: t[:1].add_(1),
        lambda t: t.data.mul_(2),
        lambda t: setattr(t, "data", t + 1),
    ],
)
def test_no_spelling_of_a_write_reaches_the_users_tensor(write):
    tensor = -torch.ones(3)
    with pytest.raises(ValueError, match="keeps no state"):
        capture(lambda x: [write(tensor), x + tensor][1], (X,))
    assert tensor.tolist() == [-1] * 3
