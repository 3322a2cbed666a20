"""What PyTorch leaves open in a result, and so must not be compared."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_UNINITIALISED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided"),
    *("new_empty", "new_empty_strided"),
}
# Given infinities, PyTorch's kernels and its own formulas disagree on NaN against infinity.
_REGROUPED = {
    *("var_mean", "var_mean.unbiased", "std_mean", "std_mean.unbiased", "_softmax_backward_data"),
    *("native_group_norm", "nn.functional.group_norm", "nn.functional.instance_norm"),
}


def specified(sample, results):
    """The part of a sample's `results` on which any right implementation agrees."""
    results = [torch.as_tensor(result) for result in results]
    if sample.operator in _UNINITIALISED:
        return [torch.zeros_like(result) for result in results]
    if sample.operator in _REGROUPED and sample.label.startswith("special"):
        return [result.where(result.isfinite(), torch.nan) for result in results]
    if sample.operator.endswith("dot_product_attention") and sample.label.startswith("special"):
        return [results[0].where(_backends_agree(sample), 0)]
    if sample.operator.startswith(("fft.", "stft")) and "shift" not in sample.operator:
        return [results[0].where(_in_finite_transforms(sample), 0)]
    if sample.operator == "kthvalue":  # of equal elements, any may be named
        return results[:1]
    is_by_slice = sample.operator == "unique" and sample.arguments[1].get("dim") is not None
    if is_by_slice and sample.tensors[0].isnan().any():  # PyTorch's sort then has no order
        return []
    if sample.operator == "topk":
        return _top(*results, *sample.arguments[0], **sample.arguments[1])
    return results


def _backends_agree(sample):
    """PyTorch's two kernels for attention spread a NaN differently."""
    (fused,) = sample(sample.tensors)
    with sdpa_kernel(SDPBackend.MATH):
        (plain,) = sample(sample.tensors)
    return torch.isclose(fused, plain, rtol=0.01, atol=0.01, equal_nan=True)


def _in_finite_transforms(sample):
    """Each algorithm spreads a NaN or an infinity through a transform in its own way."""
    (result,), options = sample(sample.tensors), sample.arguments[1]
    rank = sample.tensors[0].ndim
    count = {"2": 2, "n": len(options.get("s") or range(rank))}.get(sample.operator[-1], 1)
    axes = options.get("dim", range(rank - count, rank))
    axes = [axis % rank for axis in ([axes] if isinstance(axes, int) else axes)]
    pair = [-1] * (result.ndim > rank + (sample.operator == "stft"))  # which adds an axis of frames
    return result.isfinite().all([*axes, *pair], keepdim=True)


def _top(values, indices, data, k, dim=-1, largest=True, sorted=True):
    """Which of equal elements are taken is open, and so is their order unless it is `sorted`."""
    if not data.ndim:
        return [values, indices]
    repeats = indices.sort(dim).values.diff(dim=dim) == 0
    pair = [values, data.gather(dim, indices)]
    return [repeats, *(part if sorted else part.sort(dim).values for part in pair)]
