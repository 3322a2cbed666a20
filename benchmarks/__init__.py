"""Races against eager PyTorch, ONNX Runtime and OpenVINO: `python -m benchmarks --help`."""
