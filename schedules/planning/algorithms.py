"""Which of the implementations that an operator lists a kernel takes."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from schedules.backends import backend_of
from schedules.kernel.knobs import Knobs
from schedules.patterns.product import Product
from schedules.planning.options import BuildOptions
from topi_ext.language.implementations import Implementation, Offer, noting_offers
from topi_ext.language.stage import Role, role_of


def _ranked(
    offer: Offer[Any], plain: Product, options: BuildOptions
) -> Sequence[Implementation[Any]]:
    ways = offer.implementations
    allowed = [way for way in ways if options.winograd or "winograd_tile" not in way.preparation]
    backend = backend_of(options.target)
    return backend.rank_implementations(Offer(offer.layer, allowed), plain, options.target)


def choose(
    offer: Offer[Any], plain: Product, options: BuildOptions, knobs: Knobs
) -> Implementation[Any]:
    """`plain` is the product of the layer's plain formula."""
    ranked = _ranked(offer, plain, options)
    by_name = {way.name: way for way in ranked}
    return by_name[knobs.choose("algorithm", ranked[0].name, by_name)]


def stores_border(declare: Callable[[], Sequence[te.Tensor]], options: BuildOptions) -> bool:
    """Whether a layer's kernel would begin with a fully padded copy, with its default knobs."""
    if not backend_of(options.target).STORES_ROWS:
        return False
    with noting_offers() as offers:
        products = Product.all_under(declare())
    if len(products) != 1 or any(_ranked(o, products[0], options)[0].preparation for o in offers):
        return False
    if options.winograd and any(map(_is_plain_3x3, offers)):
        return False
    (product,) = products
    return role_of(product.left_source()) == Role.PADDING and not product.has_many_zeros


def _is_plain_3x3(offer: Offer[Any]) -> bool:
    """Tuning often changes its algorithm, so its workload is the same whichever is the default."""
    steps = [(slide.kernel, slide.stride, slide.dilation) for slide in offer.layer.window.slides]
    return steps == [(3, 1, 1)] * 2 and len(offer.implementations) > 1
