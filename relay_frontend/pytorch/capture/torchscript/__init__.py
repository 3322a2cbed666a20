"""TorchScript as an ordinary module that replays its graph, so that export can capture it."""

from relay_frontend.pytorch.capture.torchscript.interpreter import Script, replay
from relay_frontend.pytorch.capture.torchscript.quantized.tracing import traced_if_quantized

__all__ = ["Script", "replay", "traced_if_quantized"]
