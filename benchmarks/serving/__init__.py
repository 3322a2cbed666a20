"""A saved model in a server, beside ONNX Runtime and OpenVINO: `python -m benchmarks.serving`."""
