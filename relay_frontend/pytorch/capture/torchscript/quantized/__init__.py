"""Models that `torch.ao.quantization` converted, replayed with the operators of the PT2E flow.

Export cannot follow PyTorch's quantised tensors, so each becomes integers with a scale beside them.
"""
