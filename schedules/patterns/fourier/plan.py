"""How a length is split into passes: now if it is static, and by the kernel if it is not."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from topi_ext.language.sizes import Size, as_index, ceil_div, least

Flag: TypeAlias = bool | Expr

# A pass takes time in proportion to its radix. Past this, Bluestein's convolution is faster.
LARGEST_RADIX = 61
EVEN_RADICES = (8, 4, 2)
CONVOLUTION_FACTORS = (3, 5)  # its length is a power of two, times one of these at most
_LONGEST_WITH_RADIX_16 = 128  # it saves a pass, but its streams clash in a longer line
PLAN_SIZE = 34  # the length, the number of passes, and their radices


@dataclass(frozen=True)
class Plan:
    """For a complex transform of `points`, by passes over `length` numbers.

    Odd radices go first. No twiddle then touches the middle term of a real line, which stays real.
    """

    points: Size
    length: Size  # more than `points` for Bluestein's convolution
    radices: list[int] | tirx.Buffer

    @staticmethod
    def of(points: int) -> "Plan":
        if (radices := _radices(points)) is not None:
            return Plan(points, points, radices)
        length = min(
            next(odd << n for n in itertools.count() if odd << n >= 2 * points - 1)
            for odd in (1, *CONVOLUTION_FACTORS)
        )
        return Plan(points, length, _radices(length) or [])

    @staticmethod
    def read(code: Code, points: Size, memory: tirx.Buffer) -> "Plan":
        """What `write_plan` left in `memory`."""
        return Plan(code.let(points), code.named(code.load(memory, 0)), memory)

    @property
    def is_convolution(self) -> Flag:
        return self.length > self.points


def write_plan(code: Code, points: Size, memory: tirx.Buffer) -> None:
    """`Plan.of` at run time, but for its radix 16."""
    points = code.let(points)
    count = code.variable(0)
    rest = code.variable(points)

    def take(radix: Size) -> None:
        with code.repeat_while(tirx.truncmod(rest.value, as_index(radix)).equal(0)):
            code.store(memory, 2 + count.value, as_index(radix))
            count.set(count.value + 1)
            rest.set(tirx.truncdiv(rest.value, as_index(radix)))

    def factorise(length: Expr, largest: int) -> None:
        code.store(memory, 0, length)
        count.set(as_index(0))
        rest.set(length)
        with code.loop(largest // 2) as i:
            take(code.let(2 * i + 3))
        for radix in EVEN_RADICES:
            take(radix)
        code.store(memory, 1, count.value)

    factorise(points, LARGEST_RADIX)
    with code.branch(rest.value > 1):
        lengths = [code.variable(odd) for odd in (1, *CONVOLUTION_FACTORS)]
        shortest: Size = longest_length(points)
        for length in lengths:
            with code.repeat_while(length.value < 2 * points - 1):
                length.set(length.value * 2)
            shortest = least(shortest, length.value)
        factorise(code.named(shortest), max(CONVOLUTION_FACTORS))


def longest_length(points: Size) -> Size:
    """No plan's length exceeds it: those of convolutions are at most a third apart."""
    return Plan.of(points).length if isinstance(points, int) else ceil_div(8 * points, 3)


def provided(code: Code, flag: Flag, write: Callable[[], None]) -> None:
    """Write what runs only if `flag` holds."""
    if isinstance(flag, Expr):
        with code.branch(flag):
            write()
    elif flag:
        write()


def either(flag: Flag, yes: Size, no: Size) -> Size:
    if isinstance(flag, Expr):
        return tirx.Select(flag, as_index(yes), as_index(no))
    return yes if flag else no


def opposite(flag: Flag) -> Flag:
    return tirx.Not(flag) if isinstance(flag, Expr) else not flag


def _radices(length: int) -> list[int] | None:
    radices = []
    for radix in (*range(3, LARGEST_RADIX + 1, 2), *EVEN_RADICES):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    if radices[-2:] == [8, 2] and math.prod(radices) <= _LONGEST_WITH_RADIX_16:
        radices[-2:] = [16]
    return radices if length == 1 else None
