"""Schedules for CPUs."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Rule
from schedules.kernel.passes.half_floats import lower_half_floats
from schedules.kernel.passes.shielding import shield_names
from schedules.kernel.wrapping import wrap_signed, wrap_unsigned
from schedules.llvm.cpu import Cpu
from schedules.llvm.fourier import blocks as fourier_blocks
from schedules.llvm.gemm.arithmetics import arithmetics as gemm_arithmetics
from schedules.llvm.gemm.matrix_tile import choose_tile
from schedules.llvm.passes.stealing import steal_work
from schedules.llvm.probing import probes as probes
from schedules.llvm.rules import (
    elementwise,
    heap_sort,
    radix_sort,
    recurrent,
    sequential,
    stencil,
    strips,
    tiled_product,
    transpose,
    vector_reduction,
    winograd_blocks,
)
from schedules.llvm.winograd import cost
from schedules.patterns.arithmetic import Arithmetic, LayerSizes
from schedules.patterns.borders import write_inside
from schedules.patterns.hidden_product import as_product
from schedules.patterns.product import PanelFormat, Product
from topi_ext.language.implementations import Implementation, Offer

# In order: the first that does not decline takes the nest.
RULES: dict[str, Rule] = {
    "strips": strips.in_strips,
    "winograd": winograd_blocks.in_blocks,
    "inside": write_inside,
    "product": tiled_product.in_tiles,
    "scatter": sequential.scatter,
    "scan": sequential.scan,
    "compaction": sequential.compaction,
    "greedy": sequential.greedy,
    "recurrence": recurrent.in_panels,
    "radix": radix_sort.sort,
    "sort": heap_sort.sort,
    "fourier": fourier_blocks.in_blocks,
    "contraction": as_product,
    "stencil": stencil.in_runs,
    "across": vector_reduction.across_results,
    "along": vector_reduction.along_terms,
    "serial": vector_reduction.term_by_term,
    "vectors": elementwise.in_vectors,
    "transpose": transpose.in_squares,
    "rows": elementwise.in_rows,
}
STORES_ROWS = True  # a test for padding in the inner loop would cost 25%


def panel_format(product: Product, target: Target, knobs: Knobs) -> PanelFormat:
    return choose_tile(product, Cpu.of(target), knobs).panel_format


def rank_implementations(
    offer: Offer[Any], plain: Product, target: Target
) -> Sequence[Implementation[Any]]:
    return cost.ranked(offer.implementations, plain, Cpu.of(target), offer.layer.window)


def arithmetics(layer: LayerSizes, target: Target) -> Sequence[Arithmetic]:
    return gemm_arithmetics(layer, Cpu.of(target))


def cache_bytes(target: Target) -> tuple[int, int] | None:
    cpu = Cpu.of(target)
    return cpu.level2_bytes, cpu.level2_bytes * cpu.cores


def lowering_passes() -> Sequence[tvm.transform.Pass]:
    """Few, since rules write flat loops. TVM's simplifier is left out: it rewrites NaN away."""
    return [
        wrap_signed,
        shield_names,
        tirx.transform.FlattenBuffer(),
        tirx.transform.VectorizeLoop(),
        lower_half_floats,
        shield_names,  # again: vectorising takes the shields off
        wrap_unsigned,
        tirx.transform.UnrollLoop(),
        steal_work,
    ]
