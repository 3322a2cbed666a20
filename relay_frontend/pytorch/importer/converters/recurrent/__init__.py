"""RNN, GRU and LSTM: whole layers, and their cells."""

from relay_frontend.pytorch.importer.converters.recurrent import cells, layers  # noqa: F401
