"""The instructions that a product can run on, each a row of a table."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Protocol

from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.patterns.product import PanelFormat, Product, ProductTypes

FLOATS = ProductTypes("float32", "float32", "float32")
BYTES = ProductTypes("uint8", "int8", "int32")
SIGNED_BYTES = ProductTypes("int8", "int8", "int32")
SHORTS = ProductTypes("int16", "int16", "int32")
BFLOAT16 = ProductTypes("bfloat16", "bfloat16", "float32")
FLOAT16 = ProductTypes("float16", "float16", "float32")
# With less of a matrix register in use, vector instructions are as fast.
_FEWEST_WORDS = 6
_FEWEST_ROWS = 8


class Processor(Protocol):
    @property
    def features(self) -> Container[str]: ...


class Cpu(Processor, Protocol):
    @property
    def is_amd(self) -> bool: ...

    def lanes(self, dtype: str) -> int: ...


@dataclass(frozen=True)
class Instruction:
    """It adds `terms` products of a sum to each lane of a vector of totals."""

    name: str  # as in the assembly
    feature: str | None  # that a CPU needs for it, by LLVM's name, or a GPU's least architecture
    types: ProductTypes | None  # None: any, converted to the total's type first
    lanes: int | None  # None: as many as the CPU's vectors have
    terms: int
    # The rate of its multiply-adds over that of FMA, on AMD's CPUs and on others.
    speeds: tuple[float, float]
    # LLVM's name for it, or else x86 assembly that adds $2 times $3 to $0 and may write to $1.
    # With neither, its stand-in does the same in plain arithmetic.
    intrinsic: str | None = None
    assembly: str | None = None
    needs_small_pairs: bool = False  # since the 16-bit sum of a pair saturates
    needs_tf32: bool = False  # since it ignores the last 13 bits of a float32
    rows: int = 1  # of the product, whose totals share one vector
    latency: int = 4  # cycles before a total can take its next step
    spare_registers: int = 1  # besides the totals and a row of the panel
    is_for_matrices: bool = False  # as AMX: `lanes` rows at once, and up to as many steps in depth

    def takes(self, product: Product, any_depth: bool = False) -> bool:
        """With `any_depth`, the caller fills the last step with zeros."""
        if self.types is None:
            return True
        inner = product.depth[-1]
        has_whole_steps = any_depth or (isinstance(inner, int) and inner % self.terms == 0)
        is_exact = product.has_small_pairs or not self.needs_small_pairs
        is_exact &= product.is_tf32 or not self.needs_tf32
        if self.is_for_matrices and not all(isinstance(size, int) for size in product.depth):
            return False
        sizes = (estimate(shape) for shape in (product.row_shape, product.depth, [product.columns]))
        return self.types == product.types and has_whole_steps and is_exact and self.suits(*sizes)

    def suits(self, rows: int, depth: int, columns: int) -> bool:
        """Whether a product of these sizes fills enough of its registers."""
        if not self.is_for_matrices:
            return True
        return min(rows, columns) >= _FEWEST_ROWS and self.words_for(depth) >= _FEWEST_WORDS

    def words_for(self, depth: int) -> int:
        """The most steps that one instruction can take, if they are to divide the depth."""
        most = (self.lanes or 1) if self.is_for_matrices else 1
        return max(n for n in range(1, most + 1) if depth // self.terms % n == 0)

    def runs_on(self, processor: Processor) -> bool:
        return self.feature is None or self.feature in processor.features

    def speed_on(self, cpu: Cpu) -> float:
        return self.speeds[0 if cpu.is_amd else 1]

    @property
    def is_stand_in(self) -> bool:
        return not (self.intrinsic or self.assembly)

    def stood_in(self) -> "Instruction":
        """The same steps and panels, for any CPU."""
        return replace(self, feature=None, intrinsic=None, assembly=None)

    def reads(self, panels: PanelFormat) -> bool:
        return panels.terms == self.terms and panels.width % (self.lanes or 1) == 0

    def panel_format(self, width: int) -> PanelFormat:
        """The terms of one step lie side by side, so that a vector's operands are one load."""
        return PanelFormat(width, self.terms)


# In assembly, since LLVM would regroup the additions of several steps, and spill the products.
def _pairs_of_shorts(feature: str, lanes: int, speeds: tuple[float, float]) -> Instruction:
    assembly = "vpmaddwd $3, $2, $1; vpaddd $1, $0, $0"
    row = Instruction("vpmaddwd", feature, SHORTS, lanes, 2, speeds, assembly=assembly)
    return replace(row, latency=1, spare_registers=2)


def _pairs_of_bytes(feature: str, lanes: int, speeds: tuple[float, float]) -> Instruction:
    """$4 holds ones, which widen the pairs' sums."""
    assembly = "vpmaddubsw $3, $2, $1; vpmaddwd $4, $1, $1; vpaddd $1, $0, $0"
    row = Instruction("vpmaddubsw", feature, BYTES, lanes, 4, speeds, assembly=assembly)
    return replace(row, needs_small_pairs=True, latency=1, spare_registers=3)


def _vnni_shorts(feature: str, lanes: int, prefix: str = "") -> Instruction:
    """In assembly, since LLVM would split it into a multiplication and an addition."""
    assembly = f"{prefix}vpdpwssd $3, $2, $0"
    row = Instruction("vpdpwssd", feature, SHORTS, lanes, 2, (2, 2), assembly=assembly)
    return replace(row, spare_registers=2)


def _amx(name: str, feature: str, types: ProductTypes, terms: int) -> Instruction:
    """At half its peak, which is as fast as the second-level cache can feed it."""
    speed = 4 * terms
    return Instruction(
        name, feature, types, 16, terms, (speed, speed), f"x86.{name}", is_for_matrices=True
    )


def _mma(left: str, right: str, types: ProductTypes, terms: int) -> Instruction:
    """A warp's: 16 rows by 8 columns, twice `terms` deep. Its intrinsic is a function of ours."""
    total = "s32" if types.total == "int32" else "f32"
    name = f"mma.sync.aligned.m16n8k{2 * terms}.row.col.{total}.{left}.{right}.{total}"
    speeds = (1.25 * terms,) * 2  # about 60% of an H100's peak, which needs other instructions
    row = Instruction(name, "sm_80", types, 8, terms, speeds, f"topi_mma_{left}", rows=16)
    return replace(row, needs_tf32=left == "tf32")


FMA = Instruction("fma", None, None, None, 1, (1, 1))
# The fastest first, among those of the same types.
CPU_ROWS = (
    _amx("tdpbusd", "amx-int8", BYTES, 4),
    _amx("tdpbf16ps", "amx-bf16", BFLOAT16, 2),
    Instruction("vpdpbusd", "avx512vnni", BYTES, 16, 4, (4, 4), "x86.avx512.vpdpbusd.512"),
    Instruction("vpdpbusd", "avxvnni", BYTES, 8, 4, (4, 4), "x86.avx512.vpdpbusd.256"),
    _pairs_of_bytes("avx512bw", 16, (2, 1.33)),
    _pairs_of_bytes("avx2", 8, (1.9, 1.75)),
    Instruction("smmla", "i8mm", SIGNED_BYTES, 4, 8, (8, 8), "aarch64.neon.smmla", rows=2),
    Instruction("sdot", "dotprod", SIGNED_BYTES, 4, 4, (4, 4), "aarch64.neon.sdot"),
    _vnni_shorts("avx512vnni", 16),
    _vnni_shorts("avxvnni", 8, "{vex} "),
    _pairs_of_shorts("avx512bw", 16, (2, 1.14)),
    _pairs_of_shorts("avx2", 8, (1.55, 1.14)),
    Instruction(
        "vdpbf16ps", "avx512bf16", BFLOAT16, 16, 2, (2, 1), "x86.avx512bf16.dpbf16ps.512", latency=6
    ),
    Instruction("bfmmla", "bf16", BFLOAT16, 4, 4, (2, 2), "aarch64.neon.bfmmla", rows=2, latency=5),
)
TENSOR_CORES = (
    _mma("u8", "s8", BYTES, 16),
    _mma("s8", "s8", SIGNED_BYTES, 16),
    _mma("f16", "f16", FLOAT16, 8),
    _mma("bf16", "bf16", BFLOAT16, 8),
    _mma("tf32", "tf32", FLOATS, 4),
)


def instruction_for(product: Product, cpu: Cpu, knobs: Knobs) -> Instruction:
    """A stand-in serves a product that was narrowed for another CPU, and is tried here.

    The rows of one type all round alike, so which of them is a choice, as between AMX and VNNI.
    """
    fitting = [row for row in CPU_ROWS if row.takes(product)]
    if not (native := [row for row in fitting if row.runs_on(cpu)]):
        lanes = cpu.lanes(product.types.total)
        alike = (row for row in fitting if row.lanes == lanes and not row.is_for_matrices)
        return next((row.stood_in() for row in alike), FMA)
    held = product.panel_format
    reading = [row for row in native if held and row.reads(held)] or native
    named = {f"{row.name}{row.lanes}": row for row in reading}
    first = next(iter(named))
    return named[knobs.choose("instruction", first, named) if len(native) > 1 else first]
