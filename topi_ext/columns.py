"""Windows of an image as the columns of a matrix."""

from tvm import te

from topi_ext.movement import channels_last, permute, reshape
from topi_ext.sizes import Ints, shape_of, volume
from topi_ext.stage import check_rank
from topi_ext.window import Window


def im2col(
    input: te.Tensor,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
    layout: str = "NCHW",
) -> te.Tensor:
    """Each window as a column, as `F.unfold`: (N, C*KH*KW, windows) from either layout."""
    check_rank(input, 4, "im2col: the input")
    image = channels_last(input, layout)
    window = Window.of("im2col", image, kernel_size, dilation, padding, stride)
    batch, _, _, channels = shape_of(image)
    by_channel = permute(window.windows(image), (0, 5, 3, 4, 1, 2))
    return reshape(by_channel, (batch, channels * volume(window.kernel), volume(window.counts)))
