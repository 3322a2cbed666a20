"""Sorting by merges, a launch each, in which every element finds its own place by bisection."""

from tvm import tirx
from tvm.ir import Expr

from schedules.cuda.gpu import Gpu
from schedules.cuda.launch import each
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.sort import Sort
from topi_ext.language.sizes import Shape, Size, as_index, least, ravel, shape_of, volume
from topi_ext.tensor.movement import replaced

_MOST_MERGES = 32  # enough for a line of 2^32 keys, which with their places take 128 GB


def sort(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Sort.match(nest)) is None:
        return False
    kernel = nest.kernel
    code = nest.kernel.code
    keys, axis = pattern.keys, pattern.axis
    threads = Gpu.of(kernel.target).block
    lines = replaced(nest.shape, axis, 1)
    length = shape_of(keys)[axis]
    # Each merge reads one half and writes the other.
    own_keys, places = (kernel.workspace(2 * volume(lines) * length, "int64") for _ in range(2))
    merges = code.let(sum((as_index(length) > 1 << n).astype("int64") for n in range(_MOST_MERGES)))

    def slot(half: Size, line: Shape, i: Size) -> Expr:
        return ravel([half, *line, i], [2, *lines, length])

    with each(code, [*lines, length], threads) as (*line, i):
        code.store(own_keys, slot(0, line, i), kernel.read(keys, *replaced(line, axis, i)))
        code.store(places, slot(0, line, i), i)
    with code.loop(merges) as merge, each(code, [*lines, length], threads) as (*line, i):
        half = merge % 2
        run = code.let(as_index(1) << merge)
        key = code.named(code.load(own_keys, slot(half, line, i)))
        start = code.let(i - i % run)
        is_second = (i // run % 2).equal(1)
        partner = code.let(tirx.Select(is_second, start - run, start + run))
        low = code.variable(partner)
        high = code.variable(least(partner + run, length))
        with code.repeat_while(low.value < high.value):
            middle = code.named((low.value + high.value) >> 1)
            other = code.named(code.load(own_keys, slot(half, line, middle)))
            is_before = tirx.any(other < key, tirx.all(is_second, other.equal(key)))
            low.set(tirx.Select(is_before, middle + 1, low.value))
            high.set(tirx.Select(is_before, high.value, middle))
        goal = slot(1 - half, line, least(start, partner) + i - start + low.value - partner)
        code.store(own_keys, goal, key)
        code.store(places, goal, code.load(places, slot(half, line, i)))
    with each(code, nest.shape, threads) as at:
        nest.store(at, code.load(places, slot(merges % 2, replaced(at, axis, 0), at[axis])))
    return True
