"""How a product on tensor cores is cut into blocks, and a block into warps."""

from dataclasses import dataclass

from schedules.cuda.gemm.block_tile import blocks_of, splits_for
from schedules.cuda.gpu import WARP, Gpu
from schedules.cuda.intrinsics import CHUNK_BYTES, MOST_PENDING
from schedules.instructions import Instruction
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.long_sums import LONGEST_PLAIN_SUM
from schedules.patterns.product import Product
from topi_ext.language.sizes import ceil_div, volume

STEP_CHUNKS = 4  # of a row, in one stage of the pipeline: two instructions deep
_ROWS, _COLUMNS = (16, 32, 64, 128), (32, 64, 128)
_STAGES = tuple(range(2, MOST_PENDING + 3))
_LEAST_STEPS_OF_SPLIT = 4
_MOST_TOTALS_IF_CARRIED = 64 * 128  # a long sum keeps each twice, in a thread's registers
# A multiprocessor's rates in bytes a cycle, and its costs in cycles.
_SHARED_RATE, _CACHE_RATE = 128, 48
_INSTRUCTION_CYCLES = 1  # over its four tensor cores
_STEP_CYCLES = 30
_MEMORY_LATENCY = 600
_LAUNCH_CYCLES = 3000  # for the kernel that adds the parts of a split


@dataclass(frozen=True)
class WarpTile:
    """A block's part of the result. `stages` steps of its operands are in shared memory at once."""

    instruction: Instruction
    rows: int
    columns: int
    stages: int

    @classmethod
    def choose(
        cls, product: Product, row: Instruction, gpu: Gpu, knobs: Knobs
    ) -> "WarpTile | None":
        """None if the target's limits leave room for none."""
        tiles = (cls(row, r, c, stages) for r in _ROWS for c in _COLUMNS for stages in _STAGES)
        fitting = [tile for tile in tiles if tile._fits(product, gpu)]
        held = [tile for tile in fitting if product.panel_format == row.panel_format(tile.columns)]
        fitting = held or fitting
        for name in ("columns", "rows", "stages")[bool(held) :] if fitting else ():
            best = min(fitting, key=lambda tile: tile._time(product, gpu))
            value = knobs.choose(name, getattr(best, name), (getattr(t, name) for t in fitting))
            fitting = [tile for tile in fitting if getattr(tile, name) == value]
        return next(iter(fitting), None)

    @property
    def depth(self) -> int:
        """The terms of one step."""
        return STEP_CHUNKS * self.instruction.terms

    @property
    def warp_rows(self) -> int:
        return max(self.rows // 2, _ROWS[0])

    @property
    def warp_columns(self) -> int:
        return max(self.columns // 2, _COLUMNS[0])

    @property
    def threads(self) -> int:
        return WARP * (self.rows // self.warp_rows) * (self.columns // self.warp_columns)

    def splits(self, product: Product, gpu: Gpu) -> tuple[int, list[int]]:
        return splits_for(product, self, _LEAST_STEPS_OF_SPLIT * self.depth, gpu.multiprocessors)

    def _fits(self, product: Product, gpu: Gpu) -> bool:
        depth = volume(product.depth)
        is_short = isinstance(depth, int) and depth <= LONGEST_PLAIN_SUM
        is_plain = is_short or product.types.total == "int32"
        has_registers = is_plain or self.rows * self.columns <= _MOST_TOTALS_IF_CARRIED
        shared = self.stages * (self.rows + self.columns) * STEP_CHUNKS * CHUNK_BYTES
        return has_registers and shared <= gpu.shared_bytes and self.threads <= gpu.block

    def _time(self, product: Product, gpu: Gpu) -> tuple[float, int]:
        """Roughly, in cycles. Of equals, three stages hide latency and leave room for blocks."""
        splits, _ = self.splits(product, gpu)
        steps = ceil_div(ceil_div(estimate(product.depth), splits), self.depth)
        waves = ceil_div(blocks_of(product, self) * splits, gpu.multiprocessors)
        step_bytes = STEP_CHUNKS * CHUNK_BYTES
        staged = (self.rows + self.columns) * step_bytes
        loaded = self.threads // WARP * (self.warp_rows + self.warp_columns) * step_bytes
        multiplying = self.rows // 16 * self.columns // 8 * STEP_CHUNKS // 2 * _INSTRUCTION_CYCLES
        step = max(multiplying, (staged + loaded) / _SHARED_RATE, staged / _CACHE_RATE)
        waiting = _MEMORY_LATENCY / min(self.stages - 1, max(steps, 1))
        total = steps * max(waves * (step + _STEP_CYCLES), waiting) + _LAUNCH_CYCLES * (splits > 1)
        return total, abs(self.stages - min(steps + 1, 3))
