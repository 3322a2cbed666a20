"""Windows of an image as the columns of a matrix."""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.language.requirements import check_rank, require, require_equal
from topi_ext.language.sizes import Ints, Shape, Size, ravel, shape_of, shape_text, static, volume
from topi_ext.language.stage import stage
from topi_ext.language.widening import widening
from topi_ext.nn.window import Window
from topi_ext.tensor.movement import channels_last, in_layout, permute, reshape, view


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
    window = Window.of("im2col", shape_of(image)[1:-1], kernel_size, dilation, padding, stride)
    batch, _, _, channels = shape_of(image)
    by_channel = permute(window.windows(image), (0, 5, 3, 4, 1, 2))
    return reshape(by_channel, (batch, channels * volume(window.kernel), volume(window.counts)))


@widening
def col2im(
    input: te.Tensor,
    output_size: Size | Shape,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
    layout: str = "NCHW",
) -> te.Tensor:
    """Each column added back onto its window, as `F.fold`."""
    check_rank(input, 3, "col2im: the input")
    sizes = list(output_size) if isinstance(output_size, Sequence) else [output_size] * 2
    if len(sizes) != 2:
        raise ValueError(f"col2im: output_size must be a size or 2 sizes, not {output_size!r}")
    window = Window.of("col2im", sizes, kernel_size, dilation, padding, stride)
    batch, rows, columns = shape_of(input)
    taps = volume(window.kernel)
    message = f"col2im: {rows} rows are not whole windows of {shape_text(window.kernel)}"
    requires = window.requires + require(static(rows, "col2im: the row count") % taps == 0, message)
    message = f"col2im: {columns} columns do not fit {shape_text(window.counts)} windows"
    requires += require_equal(columns, volume(window.counts), message)

    def element(n: Expr, c: Expr, *pixel: Expr) -> Expr:
        def read(at: Shape, tap: Shape) -> Expr:
            return input(n, c * taps + ravel(tap, window.kernel), ravel(at, window.counts))

        return window.overlap_sum(read, pixel)

    image = stage([batch, rows // taps, *sizes], element, "col2im", requires=requires)
    return in_layout(view(image, (0, 2, 3, 1)), layout)
