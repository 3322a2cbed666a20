"""torchvision's operators."""

from relay_frontend import op

from .context import Context, Tensor
from .registry import converts


@converts("torchvision::roi_align")
def roi_align(
    ctx: Context,
    x: Tensor,
    rois: Tensor,
    spatial_scale: float,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    return op.roi_align(
        x,
        rois,
        output_size=(height, width),
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )
