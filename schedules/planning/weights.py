"""A workload declared over packed weights, so that its kernel need not reorder them at each run."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tvm import te

from schedules.backends import backend_of
from schedules.kernel.knobs import Knobs, scope_of
from schedules.patterns.product import PanelFormat, Product
from schedules.planning import algorithms
from schedules.planning.options import BuildOptions
from schedules.planning.plans import Packing
from schedules.planning.workload import Declared, Workload
from topi_ext.language.implementations import (
    Implementation,
    Offer,
    choosing,
    noting_offers,
    plainly,
)
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import Role, key_of, note, role_of, stages_of
from topi_ext.nn.convolution import Convolution, weight_axes
from topi_ext.nn.packing import pack_weight, prepare_matrix
from topi_ext.tensor.movement import inverse, is_permutation, view
from topi_ext.tensor.panels import unpack_panels


class _Weight(NamedTuple):
    """A constant operand that one step reads, with its axes in that step's order."""

    position: int
    axes: tuple[int, ...]


class _Packed(NamedTuple):
    packing: Packing
    unpack: Callable[[te.Tensor], te.Tensor]  # gives the weight's axes in the packing's order


def declare_packed(
    workload: Workload, options: BuildOptions, knobs: Knobs
) -> tuple[Declared, tuple[Packing, ...]]:
    with noting_offers() as offers:
        declared = workload.declare()
    products = Product.all_under(declared.outputs)
    packed = {
        weight.position: _Packed(Packing(weight.position, dict(axes=weight.axes)), lambda x: x)
        for weight in _reordered_weights(workload, declared)
    }
    for number, product in enumerate(products, 1):
        weight = _weight_behind(product.matrix, workload, declared)
        # Strips of attention would each pack their own batch of panels again.
        if weight is None or (len(products) > 1 and product.batch):
            continue
        offer = _offer_of(product, weight, offers, declared) if len(products) == 1 else None
        way = offer and algorithms.choose(offer, product, options, knobs)
        if offer and way and way.preparation:
            prepared, packing = _as_prepared_panels(workload, weight, offer, way, options, knobs)
            return prepared, (packing,)
        wanted = _format_for(product, options, knobs.within(scope_of("product", number)))
        unpack = functools.partial(_matrix, product.matrix, len(product.batch), wanted)
        packed[weight.position] = _Packed(_packing(weight, product, wanted), unpack)
    packings = tuple(each.packing for each in packed.values())
    return _unpacking(workload, packed) if packed else declared, packings


def _as_prepared_panels(
    workload: Workload,
    weight: _Weight,
    offer: Offer[Convolution],
    way: Implementation[Convolution],
    options: BuildOptions,
    knobs: Knobs,
) -> tuple[Declared, Packing]:
    """The layer by an implementation that never reads the plain weight."""

    def by_its_way(layer: Convolution, matrix: te.Tensor) -> te.Tensor:
        return way.declare(dataclasses.replace(layer, matrix=matrix))

    prepared = prepare_matrix(offer.layer.matrix, **way.preparation)
    trial = by_its_way(offer.layer, prepared)
    product = Product.all_under([trial])[-1]
    wanted = _format_for(product, options, knobs.within("winograd"))
    packing = _packing(weight, product, wanted, **way.preparation)
    weight_tensor = _operand_under(offer.layer.matrix)  # each operand has a name of its own
    panels = _placeholder(weight_tensor, packing)

    def choose(other: Offer[Convolution]) -> te.Tensor:
        is_that_weight = _operand_under(other.layer.matrix).op.name == weight_tensor.op.name
        if not is_that_weight or way not in other.implementations:
            return plainly(other)
        return by_its_way(other.layer, _matrix(prepared, len(product.batch), wanted, panels))

    with choosing(choose):
        declared = workload.declare()
    declared.operands[weight.position] = panels
    return declared, packing


def _unpacking(workload: Workload, packed: Mapping[int, _Packed]) -> Declared:
    """The declaration that takes those operands packed."""
    placeholders: dict[int, te.Tensor] = {}

    def substitute(position: int, operand: te.Tensor) -> te.Tensor:
        if position not in packed:
            return operand
        packing, unpack = packed[position]
        placeholders[position] = _placeholder(operand, packing)
        return view(unpack(placeholders[position]), inverse(packing.options["axes"]))

    declared = workload.declare(substitute)
    operands = [placeholders.get(i, operand) for i, operand in enumerate(declared.operands)]
    return dataclasses.replace(declared, operands=operands)


def _format_for(product: Product, options: BuildOptions, knobs: Knobs) -> PanelFormat:
    return backend_of(options.target).panel_format(product, options.target, knobs)


def _packing(weight: _Weight, product: Product, wanted: PanelFormat, **preparation: Any) -> Packing:
    layout = dict(wanted._asdict(), batch_axes=len(product.batch), groups=product.groups)
    return Packing(weight.position, dict(axes=weight.axes, **preparation, **layout))


def _placeholder(weight: te.Tensor, packing: Packing) -> te.Tensor:
    return te.placeholder(pack_weight(weight, **packing.options).shape, weight.dtype, "packed")


def _matrix(like: te.Tensor, batch_axes: int, held: PanelFormat, panels: te.Tensor) -> te.Tensor:
    return unpack_panels(panels, shape_of(like), batch_axes, held.terms)


def _offer_of(
    product: Product, weight: _Weight, offers: Sequence[Offer[Convolution]], declared: Declared
) -> Offer[Convolution] | None:
    """That of the layer whose matrix this is, if nothing else reads it or the weight behind it.

    The weight must lie as PyTorch's do: the graph judges no other fit for Winograd or unfit.
    """
    keys = {key_of(product.matrix), key_of(_operand_under(product.matrix))}
    stages = (stage for stage in stages_of(declared.outputs) if key_of(stage) not in keys)
    readers = [stage for stage in stages if keys & set(map(key_of, stage.op.input_tensors))]
    if len(readers) > 1 or weight.axes != weight_axes(len(weight.axes)):
        return None
    return next((o for o in offers if key_of(o.layer.matrix) == key_of(product.matrix)), None)


def _reordered_weights(workload: Workload, declared: Declared) -> list[_Weight]:
    """Those that the kernel would copy into another order at each run, as depthwise ones."""
    tables = (stage for stage in stages_of(declared.outputs) if role_of(stage) == Role.TABLE)
    views = (v for table in tables for v in table.op.input_tensors if is_permutation(v))
    return [weight for v in views if (weight := _weight_behind(v, workload, declared))]


def _weight_behind(tensor: te.Tensor, workload: Workload, declared: Declared) -> _Weight | None:
    keys = [key_of(operand) for operand in declared.operands]
    key = key_of(_operand_under(tensor))
    if key not in keys:
        return None
    position = keys.index(key)
    uses = sum(step.inputs.count(position) for step in workload.steps)
    if not workload.operands[position].is_constant or uses != 1:
        return None
    is_view = is_permutation(tensor)
    return _Weight(position, tuple(note(tensor, "axes") if is_view else range(tensor.ndim)))


def _operand_under(tensor: te.Tensor) -> te.Tensor:
    return tensor.op.input_tensors[0] if is_permutation(tensor) else tensor
