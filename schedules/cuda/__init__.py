"""Schedules for NVIDIA GPUs."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from schedules.cuda.gemm import arithmetics as gemm_arithmetics
from schedules.cuda.gpu import Gpu
from schedules.cuda.passes.exact_arithmetic import keep_arithmetic
from schedules.cuda.passes.names import name_as_identifiers
from schedules.cuda.passes.short_indices import shorten_indices
from schedules.cuda.probing import probes as probes
from schedules.cuda.rules import (
    cooperative,
    elementwise,
    fast_fourier,
    fused_attention,
    merge_sort,
    recurrent,
    thread_reduction,
    tiled_product,
)
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Rule
from schedules.kernel.passes.half_floats import lower_half_floats
from schedules.kernel.passes.shielding import shield_names
from schedules.kernel.wrapping import wrap_signed
from schedules.patterns.arithmetic import Arithmetic, LayerSizes
from schedules.patterns.borders import write_inside
from schedules.patterns.hidden_product import as_product
from schedules.patterns.product import PanelFormat, Product
from topi_ext.language.implementations import Implementation, Offer

# In order: the first that does not decline takes the nest. Logs name knobs by these names.
RULES: dict[str, Rule] = {
    "inside": write_inside,
    "attention": fused_attention.in_one_kernel,
    "product": tiled_product.in_tiles,
    "scatter": cooperative.scatter,
    "scan": cooperative.scan,
    "compaction": cooperative.compaction,
    "greedy": cooperative.greedy,
    "recurrence": recurrent.in_blocks,
    "sort": merge_sort.sort,
    "fourier": fast_fourier.in_blocks,
    "contraction": as_product,
    "teams": thread_reduction.across_threads,
    "warps": thread_reduction.by_warps,
    "transpose": elementwise.in_squares,
    "planes": elementwise.in_planes,
    "elements": elementwise.one_by_one,
}
STORES_ROWS = False


def panel_format(product: Product, target: Target, knobs: Knobs) -> PanelFormat:
    return tiled_product.format_of(tiled_product.tile_for(product, Gpu.of(target), knobs))


def rank_implementations(
    offer: Offer[Any], plain: Product, target: Target
) -> Sequence[Implementation[Any]]:
    return offer.implementations[:1]


def arithmetics(layer: LayerSizes, target: Target) -> Sequence[Arithmetic]:
    return gemm_arithmetics.arithmetics(layer, Gpu.of(target))


def cache_bytes(target: Target) -> tuple[int, int] | None:
    return None


def lowering_passes() -> Sequence[tvm.transform.Pass]:
    """Unrolling is left to nvcc. 64-bit indices would cost a GPU twice the registers."""
    return [
        name_as_identifiers,
        wrap_signed,
        lower_half_floats,
        keep_arithmetic,
        shield_names,
        tirx.transform.FlattenBuffer(),
        tirx.transform.VectorizeLoop(),
        tirx.transform.NarrowDataType(32),
        shorten_indices,
        tirx.transform.VerifyMemory(),
    ]
