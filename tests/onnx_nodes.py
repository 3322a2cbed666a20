"""The standard's node tests, from the `onnx` package: `python -m tests.onnx_nodes [WORD ...]`."""

import collections
import copy
import sys
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import relay_frontend as relay
from relay_frontend.runtime import arrays
from relay_frontend.runtime.model import runner_of

# Inputs that give shapes, axes or settings, which exporters write as constants.
SETTINGS = {
    *("shape", "axes", "axis", "scales", "sizes", "roi", "steps", "image_shape", "block_shape"),
    *("iou_threshold", "training_mode", "ratio", "size", "frame_step", "frame_length"),
}
# Its expected values carry the rounding of five float16 results, where we round only the last.
ROUNDS_BETWEEN_NODES = "test_attention_4d_causal_fp16_expanded"
# Their expected values are 2e-7, twice their tolerance, where the exact value and ours are 0.
EXPECT_ROUNDED_ZEROS = ("test_dft_inverse", "test_dft_inverse_opset19")


def all_cases():
    with warnings.catch_warnings(action="ignore"):  # making them overflows on purpose
        return load_model_tests(kind="node")


def counts_toward_the_aim(case):
    """Of opset 11 or later, with tensors of our dtypes."""
    opset = {entry.domain: entry.version for entry in case.model.opset_import}.get("", 11)
    kinds = [info.type for info in (*case.model.graph.input, *case.model.graph.output)]
    return opset >= 11 and all(
        kind.HasField("tensor_type")
        and onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type).name in arrays.DTYPES
        for kind in kinds
    )


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_settings_bound(case):
    """The model, and the inputs that it still takes."""
    model, given = copy.deepcopy(case.model), {}
    is_one_node = len(model.graph.node) == 1
    node = model.graph.node[0]
    formal = {}
    if is_one_node and onnx.defs.has(node.op_type):
        formal = dict(zip(node.input, (x.name for x in onnx.defs.get_schema(node.op_type).inputs)))
    for info, value in zip(model.graph.input, map(as_array, case.data_sets[0][0]), strict=True):
        if formal.get(info.name, info.name) in SETTINGS:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), info.name))
        else:
            given[info.name] = value
    return model, given


def check(case):
    """Raises `UnsupportedOperatorError` if it is refused, and anything else if it is wrong."""
    model, given = with_settings_bound(case)
    got = runner_of(relay.compile(model)).run(list(given.values()))
    for ours, theirs in zip(got, map(as_array, case.data_sets[0][1]), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if "float" not in ours.dtype.name:
            np.testing.assert_array_equal(ours, theirs)
            continue
        # As the standard's own runner does for bfloat16, whose step is more than the tolerance.
        rtol = max(case.rtol, 2**-6) if ours.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, case.atol)


def main(words):
    tally = collections.Counter()
    for case in all_cases():
        if words and not any(word in case.name for word in words):
            continue
        try:
            check(case)
            outcome = "right"
        except relay.UnsupportedOperatorError as error:
            outcome = "refused"
            print(outcome, case.name, list(error.operators), flush=True)
        except Exception as error:
            outcome = "wrong"
            print(outcome, case.name, repr(error)[:400], flush=True)
        tally[counts_toward_the_aim(case), outcome] += 1
    for counts, name in ((True, "of opset 11 on, in our dtypes"), (False, "the others")):
        print(name, {outcome: tally[counts, outcome] for outcome in ("right", "refused", "wrong")})
    return bool(tally[True, "wrong"] or tally[False, "wrong"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
