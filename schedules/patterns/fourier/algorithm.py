"""A whole transform: its tables, real lines as halves, and Bluestein's convolution."""

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from schedules.patterns.fourier.lines import STAGGER, Lines
from schedules.patterns.fourier.passes import AnyPasses, Passes
from schedules.patterns.fourier.plan import (
    PLAN_SIZE,
    Plan,
    either,
    longest_length,
    opposite,
    provided,
    write_plan,
)
from schedules.patterns.fourier.roots import Roots, new_table
from schedules.patterns.fourier.transform import Transform
from schedules.patterns.fourier.values import Complex, Lanes
from topi_ext.language.sizes import Size, as_index, ceil_div, greatest
from topi_ext.scalars.arithmetic import constant


class Algorithm:
    """`prepare` runs once, on a lone line, and `transform` for each block of lines."""

    def __init__(self, transform: Transform, passes: AnyPasses | None = None) -> None:
        self._transform = transform
        kernel = transform.nest.kernel
        self._code = kernel.code
        points = transform.points
        longest = longest_length(points if isinstance(points, int) else transform.length)
        most = greatest(longest, greatest(points + 1, transform.results * transform.takes_real))
        self.capacity = _round_up(most, STAGGER) + STAGGER

        self._kept_plan = None if isinstance(points, int) else kernel.workspace(PLAN_SIZE, "int64")
        may_convolve = not isinstance(points, int) or longest > points
        circle = 2 * points if may_convolve else points // 2 + 1
        self._passes = passes or Passes(kernel, longest, transform.dtype)
        self._circle = Roots(kernel, circle, transform.dtype)  # of order twice the points
        # The spectrum of the chirp, and then the chirp.
        self._chirp_start = longest
        self._chirps = new_table(kernel, longest + points if may_convolve else 1, transform.dtype)

    def prepare(self, line: Lines) -> None:
        code = self._code
        if self._kept_plan is not None:
            line.each(1, 1, lambda *_: write_plan(code, self._transform.points, self._kept_plan))
        plan = self._plan()
        self._passes.prepare(line, plan)
        halves = either(self._transform.is_halved, plan.points // 2 + 1, 0)
        needed = either(plan.is_convolution, 2 * plan.points, halves)
        provided(code, needed > 0, lambda: self._circle.write(line, 2 * plan.points, needed))
        provided(code, plan.is_convolution, lambda: self._write_chirps(line, plan))

    def transform(self, lines: Lines) -> None:
        """Real data and real results lie `real_step` floats apart."""
        transform, code = self._transform, self._code
        plan = self._plan()
        is_halved = transform.is_halved
        if transform.takes_real:
            provided(code, opposite(is_halved), lambda: _make_real(lines, 1, plan.points))
        if transform.gives_real:
            _make_real(lines, plan.points, either(is_halved, 2, 1))
            provided(code, is_halved, lambda: self._mix_halves(lines, plan.points))
            provided(code, opposite(is_halved), lambda: _mirror(lines, transform.length))
        self._complex_transform(lines, plan)
        if transform.takes_real:
            provided(code, is_halved, lambda: self._mix_halves(lines, plan.points))
            _make_real(lines, plan.points, either(is_halved, 2, 1))
            if not transform.is_one_sided:
                _mirror(lines, transform.length)

    def _plan(self) -> Plan:
        points = self._transform.points
        return (
            Plan.of(points)
            if isinstance(points, int)
            else Plan.read(self._code, points, self._kept_plan)
        )

    def _write_chirps(self, line: Lines, plan: Plan) -> None:
        """The chirp is exp(pi i k^2 / points), for k on both sides of 0."""
        points, length = plan.points, plan.length

        def chirp(k: Expr, _: Expr, lanes: Lanes) -> None:
            power = self._code.named(tirx.truncmod(k * k, as_index(2 * points)))
            value = lanes.conjugate(lanes.load(self._circle.table[power]))
            lanes.store(self._chirps[self._chirp_start + k], value)
            lanes.store(line.at(k, lanes), value)
            lanes.store(line.at(tirx.Select(k > 0, length - k, k), lanes), value)

        def spectrum(_: Expr, k: Expr, lanes: Lanes) -> None:
            share = lanes.number(1 / constant(length, "float64"))
            lanes.store(self._chirps[k], lanes.load(line.at(k, lanes)).scaled(share))

        _clear(line, 0, length)
        line.each(points, 1, chirp)
        self._passes.write(line, plan, has_any_radix=False)
        line.each(1, length, spectrum)

    def _complex_transform(self, lines: Lines, plan: Plan) -> None:
        """A convolution runs the passes twice: the second time on conjugates, which undoes them."""
        code = self._code

        def modulate() -> None:
            def product(value: Complex, k: Expr, lanes: Lanes) -> Complex:
                return value * lanes.conjugate(lanes.entry(self._chirps[self._chirp_start + k]))

            _map(lines, plan.points, product)
            _clear(lines, plan.points, plan.length - plan.points)

        def filter_or_demodulate(turn: Expr) -> None:
            start = turn * self._chirp_start

            def product(value: Complex, k: Expr, lanes: Lanes) -> Complex:
                return lanes.conjugate(value * lanes.entry(self._chirps[start + k]))

            _map(lines, code.let(either(turn > 0, plan.points, plan.length)), product)

        provided(code, plan.is_convolution, modulate)
        with code.loop(either(plan.is_convolution, 2, 1)) as turn:
            lines.refresh()
            self._passes.write(lines, plan)
            provided(code, plan.is_convolution, lambda: filter_or_demodulate(turn))
        lines.refresh()

    def _mix_halves(self, lines: Lines, points: Size) -> None:
        """Between a real line's spectrum and that of its even numbers plus i times its odd ones."""
        is_result = self._transform.takes_real

        def mix(k: Expr, _: Expr, lanes: Lanes) -> None:
            other = tirx.Select(k > 0, points - k, k) if is_result else points - k
            a = lanes.load(lines.at(k, lanes))
            b = lanes.conjugate(lanes.load(lines.at(other, lanes)))
            even = lanes.named(a + b)
            odd = lanes.named(lanes.named(a - b) * lanes.shared(self._circle.table[k]))
            low, high = even.plus_i_times(odd), even.minus_i_times(odd)
            if is_result:
                low, high = high.scaled(lanes.number(0.5)), low.scaled(lanes.number(0.5))
            lanes.store(lines.at(points - k, lanes), lanes.conjugate(high))
            lanes.store(lines.at(k, lanes), low)

        lines.each(points // 2 + 1, 1, mix)


def _round_up(size: Size, step: int) -> Size:
    return ceil_div(size, step) * step


def _map(lines: Lines, count: Size, formula: Callable[[Complex, Expr, Lanes], Complex]) -> None:
    def step(_: Expr, k: Expr, lanes: Lanes) -> None:
        lanes.store(lines.next_at(k, lanes), formula(lanes.load(lines.at(k, lanes)), k, lanes))

    lines.each(1, count, step)
    lines.swap()


def _clear(lines: Lines, start: Size, count: Size) -> None:
    def step(_: Expr, k: Expr, lanes: Lanes) -> None:
        lanes.store(lines.at(start + k, lanes), Complex(lanes.number(0), lanes.number(0)))

    lines.each(1, count, step)


def _make_real(lines: Lines, stride: Size, count: Size) -> None:
    """Zero the imaginary parts of `count` numbers."""

    def step(i: Expr, _: Expr, lanes: Lanes) -> None:
        place = lines.at(i * stride, lanes)
        lanes.store(place, Complex(lanes.load(place).real, lanes.number(0)))

    lines.each(count, 1, step)


def _mirror(lines: Lines, length: Size) -> None:
    """The second half of a real line's spectrum, from the first."""

    def step(i: Expr, _: Expr, lanes: Lanes) -> None:
        value = lanes.load(lines.at(i + 1, lanes))
        lanes.store(lines.at(length - 1 - i, lanes), lanes.conjugate(value))

    lines.each((length - 1) // 2, 1, step)
