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


def allowed(offer: Offer[Any], options: BuildOptions) -> list[Implementation[Any]]:
    return [
        way
        for way in offer.implementations
        if options.winograd or "winograd_tile" not in way.preparation
    ]


def choose(
    offer: Offer[Any], plain: Product, options: BuildOptions, knobs: Knobs
) -> Implementation[Any]:
    """`plain` is the product of the layer's plain formula."""
    backend = backend_of(options.target)
    ranked = backend.rank_implementations(allowed(offer, options), plain, options.target)
    by_name = {way.name: way for way in ranked}
    return by_name[knobs.choose("algorithm", ranked[0].name, by_name)]


def stores_border(declare: Callable[[], Sequence[te.Tensor]], options: BuildOptions) -> bool:
    """Whether a layer's kernel would begin with a fully padded copy, whatever its knobs."""
    if not backend_of(options.target).STORES_ROWS:
        return False
    with noting_offers() as offers:
        products = Product.all_under(declare())
    if len(products) != 1 or any(len(allowed(offer, options)) > 1 for offer in offers):
        return False
    (product,) = products
    return role_of(product.left_source()) == Role.PADDING and not product.has_many_zeros
