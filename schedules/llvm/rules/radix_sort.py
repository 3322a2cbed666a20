"""Sorting whole lines by their keys' digits, of which only those that differ take a pass."""

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.rules.heap_sort import each_line
from schedules.patterns.sort import Sort
from topi_ext.language.sizes import Size, as_index, same, shape_of
from topi_ext.scalars.arithmetic import sub
from topi_ext.tensor.movement import replaced

_SHORTEST = 128  # a heap sorts fewer keys as fast
_NARROWEST, _WIDEST = 4, 11  # bits of a digit; the widest one's counters fit the first cache
_KEY_BITS = 64


def sort(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Sort.match(nest)) is None:
        return False
    code = nest.kernel.code
    keys, axis = pattern.keys, pattern.axis
    length = shape_of(keys)[axis]
    if not same(nest.shape[axis], length) or (isinstance(length, int) and length < _SHORTEST):
        return False
    with code.when(as_index(length) > 0), each_line(nest, pattern, knobs) as at:
        line = _Line(code, length)
        with code.loop(length) as i:
            line.add(i, code.named(nest.kernel.read(keys, *replaced(at, axis, i))))
        line.sort()
        with code.loop(length) as i:
            nest.store(replaced(at, axis, i), line.place(i))
    return True


class _Line:
    """Keys and their places, in pairs. Each pass moves them to the other half of the memory."""

    def __init__(self, code: Code, length: Size) -> None:
        self._code = code
        self._length = as_index(length)
        self._pairs = code.allocate(4 * length, "int64", "global")
        self._starts = code.allocate(2**_WIDEST, "int64")
        self._half = code.variable(0)
        self._least = code.variable(tirx.max_value("int64"))
        self._largest = code.variable(tirx.min_value("int64"))

    def add(self, i: Expr, key: Expr) -> None:
        self._code.store(self._pairs, 2 * i, key)
        self._code.store(self._pairs, 2 * i + 1, i)
        self._least.set(tirx.min(self._least.value, key))
        self._largest.set(tirx.max(self._largest.value, key))

    def place(self, i: Expr) -> Expr:
        return self._code.load(self._pairs, self._half.value + 2 * i + 1)

    def sort(self) -> None:
        code = self._code
        # A digit has fewer values than the line has keys, so that counters never cost the most.
        wider = ((self._length >= 4 << n).astype("int64") for n in range(_NARROWEST, _WIDEST))
        width = code.named(sum(wider, as_index(_NARROWEST)))
        span = code.named(sub(self._largest.value, self._least.value))
        shift = code.variable(0)
        rest = span >> tirx.min(shift.value, as_index(_KEY_BITS - 1))
        with code.repeat_while(tirx.all(shift.value < _KEY_BITS, tirx.NE(rest, as_index(0)))):
            self._sort_by_digit(code.named(shift.value), code.named(as_index(1) << width))
            shift.set(shift.value + width)

    def _sort_by_digit(self, shift: Expr, digits: Expr) -> None:
        code, starts = self._code, self._starts
        least = code.named(self._least.value)
        source = code.named(self._half.value)
        target = code.named(2 * self._length - source)

        def read(i: Expr) -> tuple[Expr, Expr]:
            key = code.named(code.load(self._pairs, source + 2 * i))
            return key, code.named((sub(key, least) >> shift) & (digits - 1))

        with code.loop(digits) as digit:
            code.store(starts, digit, as_index(0))
        with code.loop(self._length) as i:
            _, digit = read(i)
            code.store(starts, digit, code.load(starts, digit) + 2)
        total = code.variable(target)
        with code.loop(digits) as digit:
            size = code.named(code.load(starts, digit))
            code.store(starts, digit, total.value)
            total.set(total.value + size)
        with code.loop(self._length) as i:
            key, digit = read(i)
            goal = code.named(code.load(starts, digit))
            code.store(starts, digit, goal + 2)
            code.store(self._pairs, goal, key)
            code.store(self._pairs, goal + 1, code.load(self._pairs, source + 2 * i + 1))
        self._half.set(target)
