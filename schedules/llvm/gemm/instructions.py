"""The instructions that a product can run on, each a row of a table."""

from dataclasses import dataclass, replace

from schedules.llvm.cpu import Cpu
from schedules.patterns.product import PanelFormat, Product, ProductTypes

FLOATS = ProductTypes("float32", "float32", "float32")
BYTES = ProductTypes("uint8", "int8", "int32")
SIGNED_BYTES = ProductTypes("int8", "int8", "int32")
SHORTS = ProductTypes("int16", "int16", "int32")
BFLOAT16 = ProductTypes("bfloat16", "bfloat16", "float32")


@dataclass(frozen=True)
class Instruction:
    """It adds `terms` products of a sum to each lane of a vector of totals."""

    name: str  # as in the assembly
    feature: str | None  # that a CPU needs for it, by LLVM's name
    types: ProductTypes | None  # None: any, converted to the total's type first
    lanes: int | None  # None: as many as the CPU's vectors have
    terms: int
    # The rate of its multiply-adds over that of FMA, on AMD's CPUs and on others.
    speeds: tuple[float, float]
    # LLVM's name for it. Without one, its stand-in does the same in plain arithmetic.
    intrinsic: str | None = None
    accumulates: bool = True  # if not, an addition follows
    # Another intrinsic, which widens the 16-bit sums of pairs that the first gives. Those saturate,
    # so the product must have small pairs.
    widening: str | None = None
    rows: int = 1  # of the product, whose totals share one vector
    latency: int = 4  # cycles before a total can take its next step
    spare_registers: int = 1  # besides the totals and a row of the panel

    def takes(self, product: Product) -> bool:
        if self.types is None:
            return True
        inner = product.depth[-1]
        has_whole_steps = isinstance(inner, int) and inner % self.terms == 0
        is_exact = product.has_small_pairs or not self.widening
        return self.types == product.types and has_whole_steps and is_exact

    def runs_on(self, cpu: Cpu) -> bool:
        return self.feature is None or self.feature in cpu.features

    def speed_on(self, cpu: Cpu) -> float:
        return self.speeds[0 if cpu.is_amd else 1]

    def stood_in(self) -> "Instruction":
        """The same steps and panels, for any CPU."""
        return replace(self, feature=None, intrinsic=None)

    def panel_format(self, width: int) -> PanelFormat:
        """The terms of one step lie side by side, so that a vector's operands are one load."""
        return PanelFormat(width, self.terms)


def _with_addition(
    name: str,
    feature: str,
    types: ProductTypes,
    lanes: int,
    speeds: tuple[float, float],
    intrinsic: str,
    widening: str | None = None,
) -> Instruction:
    """Its product needs a register, and so do the ones that `widening` multiplies by."""
    terms, spare = (4, 3) if widening else (2, 2)
    row = Instruction(name, feature, types, lanes, terms, speeds, intrinsic, False, widening)
    return replace(row, latency=1, spare_registers=spare)


_MADD_512, _MADD_256 = "x86.avx512.pmaddw.d.512", "x86.avx2.pmadd.wd"

FMA = Instruction("fma", None, None, None, 1, (1, 1))
# The fastest first, among those of the same types.
INSTRUCTIONS = (
    Instruction("vpdpbusd", "avx512vnni", BYTES, 16, 4, (4, 4), "x86.avx512.vpdpbusd.512"),
    Instruction("vpdpbusd", "avxvnni", BYTES, 8, 4, (4, 4), "x86.avx512.vpdpbusd.256"),
    _with_addition(
        "vpmaddubsw", "avx512bw", BYTES, 16, (2, 1.33), "x86.avx512.pmaddubs.w.512", _MADD_512
    ),
    _with_addition("vpmaddubsw", "avx2", BYTES, 8, (1.9, 1.75), "x86.avx2.pmadd.ub.sw", _MADD_256),
    Instruction("smmla", "i8mm", SIGNED_BYTES, 4, 8, (8, 8), "aarch64.neon.smmla", rows=2),
    Instruction("sdot", "dotprod", SIGNED_BYTES, 4, 4, (4, 4), "aarch64.neon.sdot"),
    Instruction("vpdpwssd", "avx512vnni", SHORTS, 16, 2, (2, 2), "x86.avx512.vpdpwssd.512"),
    Instruction("vpdpwssd", "avxvnni", SHORTS, 8, 2, (2, 2), "x86.avx512.vpdpwssd.256"),
    _with_addition("vpmaddwd", "avx512bw", SHORTS, 16, (2, 1.14), _MADD_512),
    _with_addition("vpmaddwd", "avx2", SHORTS, 8, (1.55, 1.14), _MADD_256),
    Instruction(
        "vdpbf16ps", "avx512bf16", BFLOAT16, 16, 2, (2, 1), "x86.avx512bf16.dpbf16ps.512", latency=6
    ),
    Instruction("bfmmla", "bf16", BFLOAT16, 4, 4, (2, 2), "aarch64.neon.bfmmla", rows=2, latency=5),
)


def instruction_for(product: Product, cpu: Cpu) -> Instruction:
    """A stand-in serves a product that was narrowed for another CPU, and is tried here."""
    fitting = [row for row in INSTRUCTIONS if row.takes(product)]
    if native := [row for row in fitting if row.runs_on(cpu)]:
        return native[0]
    lanes = cpu.lanes(product.types.total)
    return next((row.stood_in() for row in fitting if row.lanes == lanes), FMA)
