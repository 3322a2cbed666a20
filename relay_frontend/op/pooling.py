"""Graph operators for pooling."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import image_to_image
from relay_frontend.op.registry import register
from topi_ext.nn import pooling

max_pool = register(pooling.max_pool, Kind.ANCHOR, image_to_image)
avg_pool = register(pooling.avg_pool, Kind.ANCHOR, image_to_image)
adaptive_avg_pool = register(pooling.adaptive_avg_pool, Kind.ANCHOR, image_to_image)
adaptive_max_pool = register(pooling.adaptive_max_pool, Kind.ANCHOR, image_to_image)
