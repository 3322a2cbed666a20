"""Add an operator from your own code: a declaration, a registration and a converter."""

import torch
from tvm import te

import relay_frontend as relay


@torch.library.custom_op("example::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return x / (1 + x.abs() / limit)


soft_clip.register_fake(lambda x, limit: torch.empty_like(x))


def declare_soft_clip(x: te.Tensor, limit: float) -> te.Tensor:
    return te.compute(x.shape, lambda *at: x(*at) / (1 + te.abs(x(*at)) / limit))


soft_clip_op = relay.register_op("soft_clip", declare_soft_clip)
convert = {"example::soft_clip": lambda inputs, input_types: soft_clip_op(*inputs)}
conv, image = torch.nn.Conv2d(3, 16, 3), torch.randn(1, 3, 32, 32)


def net(x: torch.Tensor) -> torch.Tensor:
    return soft_clip(conv(x), 2.0)


mod, params = relay.frontend.from_pytorch(net, [("x", image.shape)], custom_convert_map=convert)
model = relay.build(mod, target="llvm", params=params)
torch.testing.assert_close(model(image), net(image))
print(model.profile(image))  # one kernel: the operator is the convolution's epilogue
