"""TorchScript as an ordinary module that replays its graph, so that export can capture it."""

from relay_frontend.pytorch.capture.torchscript.interpreter import Script, replay

__all__ = ["Script", "replay"]
