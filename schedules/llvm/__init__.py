"""Schedules for CPUs."""

from collections.abc import Sequence

import tvm
from tvm import tirx
from tvm.target import Target

from schedules.borders import write_inside
from schedules.contraction import as_product
from schedules.kernel import Rule
from schedules.knobs import Knobs
from schedules.llvm import (
    algorithms,
    elementwise,
    heap,
    product,
    reduction,
    sequential,
    stencil,
    strips,
    transpose,
    winograd,
)
from schedules.llvm.cpu import Cpu
from schedules.llvm.probing import probes as probes
from schedules.llvm.stealing import steal_work
from schedules.llvm.tile import Tile
from schedules.products import Product
from schedules.shielding import shield_names
from schedules.wrapping import wrap_signed, wrap_unsigned

# In order: the first that does not decline takes the nest.
RULES: dict[str, Rule] = {
    "strips": strips.in_strips,
    "winograd": winograd.in_blocks,
    "inside": write_inside,
    "product": product.in_tiles,
    "scatter": sequential.scatter,
    "scan": sequential.scan,
    "compaction": sequential.compaction,
    "greedy": sequential.greedy,
    "sort": heap.sort,
    "contraction": as_product,
    "stencil": stencil.in_runs,
    "across": reduction.across_results,
    "along": reduction.along_terms,
    "serial": reduction.term_by_term,
    "vectors": elementwise.in_vectors,
    "transpose": transpose.in_squares,
    "rows": elementwise.in_rows,
}


def panel_width(product: Product, target: Target, knobs: Knobs) -> int:
    return Tile.choose(product, Cpu.of(target), knobs).width


def winograd_tiles(direct: Product, target: Target) -> tuple[int | None, list[int]]:
    return algorithms.winograd_tiles(direct, Cpu.of(target))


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
        shield_names,  # again: vectorising takes the shields off
        wrap_unsigned,
        tirx.transform.UnrollLoop(),
        steal_work,
    ]
