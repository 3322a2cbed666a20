"""Importers, under the names that Relay gave them."""

from relay_frontend.pytorch.api import from_pytorch

__all__ = ["from_pytorch"]
