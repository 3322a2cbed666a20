"""The instructions that a product can run on, each a row of a table."""

from collections.abc import Callable
from dataclasses import dataclass

from tvm.ir import Expr

from schedules.llvm.cpu import Cpu
from schedules.patterns.product import PanelFormat, Product, ProductTypes
from topi_ext.language.expressions import dtype_of
from topi_ext.scalars.arithmetic import add, mul


@dataclass(frozen=True)
class Instruction:
    """It adds `terms` products of a sum to each lane of a vector of totals."""

    name: str
    features: frozenset[str]  # all that a CPU needs for it, by LLVM's names
    types: ProductTypes | None  # None: any, converted to the total's type first
    terms: int
    latency: int  # cycles before a total can take its next step
    spare_registers: int  # besides the totals and a row of the panel
    step: Callable[[Expr, Expr, Expr], Expr]  # (total, left, right) -> the new total

    def takes(self, product: Product, cpu: Cpu) -> bool:
        return self.features <= cpu.features and self.types in (None, product.types)

    def panel_format(self, width: int) -> PanelFormat:
        """The terms of one step lie side by side, so that a lane's operand is one load."""
        return PanelFormat(width, self.terms)


def _multiply_add(total: Expr, left: Expr, right: Expr) -> Expr:
    """LLVM fuses the two where the CPU can."""
    dtype = dtype_of(total)
    return add(mul(left.astype(dtype), right.astype(dtype)), total)


FMA = Instruction(
    "fma", frozenset(), None, terms=1, latency=4, spare_registers=1, step=_multiply_add
)

# The fastest first. The last takes any product on any CPU.
INSTRUCTIONS = (FMA,)


def instruction_for(product: Product, cpu: Cpu) -> Instruction:
    return next(row for row in INSTRUCTIONS if row.takes(product, cpu))
