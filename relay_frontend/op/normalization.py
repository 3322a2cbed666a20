"""Graph operators that rescale by statistics."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following, image_to_image, images
from relay_frontend.op.registry import register
from topi_ext.nn import normalization

batch_norm = register(normalization.batch_norm, Kind.ELEMENTWISE)
norm_scale = register(normalization.norm_scale, Kind.ELEMENTWISE)
batch_statistics = register(
    normalization.batch_statistics, Kind.ANCHOR, images(0, gives_image=False)
)
softmax = register(normalization.softmax, Kind.ANCHOR, following(axis=["axis"]))
layer_norm = register(normalization.layer_norm, Kind.ANCHOR)
group_norm = register(normalization.group_norm, Kind.ANCHOR, image_to_image)
