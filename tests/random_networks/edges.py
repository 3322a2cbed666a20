"""Inputs and steps that meet what a compiler is tempted to assume."""

import torch


def flat(net, x):
    return torch.full_like(x, net.pick(0.0, 1.0, 255.0, -0.125))


def sparse(net, x):
    """Mostly zeros, in whole pixels."""
    return x * (torch.rand(x[:, :1].shape, generator=net.generator) < net.pick(0.02, 0.2))


def holed(net, x):
    """A mask, as in inpainting."""
    mask = torch.ones_like(x)
    mask[..., x.shape[2] // 4 : x.shape[2] // 2 + 2, x.shape[3] // 3 :] = 0
    return mask


def spiky(net, x):
    x[..., x.shape[2] // 2, x.shape[3] // 3] *= net.pick(1e4, 1e8)
    return x


def size_branch(net, v):
    axis = net.axis(v)
    size = f"{v}.shape[{axis}]"
    test = net.pick(f"{size} == 0", f"{size} == 1", f"{size} > 2", f"{size} % 2", f"{v}.numel()")
    return net.pick(
        f"({v} + 1 if {test} else {v} * 2)",
        f"({v}.sum({axis}, True) + (1 if {test} else 2))",
        f"({v}.sum({axis}, True) + 1) / max({size}, {net.pick(1, 1, 2)})",
        f"({v} * min({size}, {net.pick(1, 3)}))",
    )


def aliased_write(net, v):
    """A change in place to one of two tensors, which share memory at some sizes."""
    before, axis = ":, " * net.axis(v), net.axis(v)
    part = net.pick(f"t[{before}0]", f"t[{before}:2]", f"t[{before}::2]", f"t.transpose(0, {axis})")
    other = part + net.pick(".contiguous()", ".flatten()", ".reshape(-1, 1)", ".to(t.dtype)", "")
    change = f"{net.pick('t', 'u')}.{net.pick('add_(1)', 'relu_()', 'gt_(0.3)', 'zero_()')}"
    pair = f"(lambda t: (t, {other}))"
    fresh = f"{v}.clone(memory_format=torch.contiguous_format)"
    return f"(lambda t, u: [{change}, t + u.sum() * 0.01][1])(*{pair}({fresh}))"


def _wide(net, v, channels):
    """A convolution that Winograd's algorithm would take, if the map is large enough."""
    weight = net.weight(64, channels, 3, 3, scale=(9 * channels) ** -0.5)
    weight = net.pick(weight, weight, f"{weight}.abs()")
    return f"F.conv2d({v}, {weight}, padding=1)"


def compared_convolution(net, v):
    """Zeros and signs must be exact. No sum here can round across zero."""
    weight = net.weight(64, net.shape(v)[1], 3, 3)
    operands = net.pick(
        f"{v}.abs(), {weight}.abs() + 0.1", f"({v} > 0.3).to({v}.dtype), {weight}.round()"
    )
    result = f"F.conv2d({operands}, padding=1)"
    return net.pick(
        f"({result} {net.pick('==', '!=', '>', '<=')} 0).to({v}.dtype)",
        f"{result}.sign()",
        f"{result}.bool().to({v}.dtype)",
        f"(lambda t: torch.where(t == 0, 5, t.tanh()))({result})",
    )


def local_convolutions(net, v):
    """The result is bounded, so that a large pixel hides no error in another."""
    result = _wide(net, v, net.shape(v)[1])
    for _ in range(net.pick(0, 1, 2)):
        result = _wide(net, f"{result}.relu()", 64)
    by_largest = f"(lambda t: t / (t.abs().amax(1, True) + 1e-3))({result})"
    return net.pick(f"{result}.tanh()", f"{result}.tanh()", f"{result}.sigmoid()", by_largest)


FILLINGS = (flat, sparse, sparse, holed, spiky, spiky)
ANY_RANK = (size_branch, aliased_write)
IMAGES = (compared_convolution, local_convolutions)
