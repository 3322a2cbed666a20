"""A graph with no PyTorch model behind it: our operators and TVM's on one Relax BlockBuilder."""

import numpy as np
from tvm import relax, te

import relay_frontend as relay

image = relax.Var("image", relax.TensorType([1, 3, 32, 32], "float32"))
boxes = relax.Var("boxes", relax.TensorType([te.var("count", "int64"), 5], "float32"))
weight = relax.Var("weight", relax.TensorType([8, 3, 3, 3], "float32"))

bb = relax.BlockBuilder()
with bb.function("main", [image, boxes, weight]):
    features = bb.emit(relax.op.nn.relu(relay.op.conv2d(image, weight, padding=1)))
    pooled = bb.emit(relay.op.roi_align(features, boxes, output_size=4, aligned=True))
    bb.emit_func_output(bb.emit(relay.op.im2col(pooled, kernel_size=3)))

model = relay.build(
    bb.finalize(), target="llvm", params={"weight": np.ones((8, 3, 3, 3), "float32")}
)
columns = model(np.ones((1, 3, 32, 32), "float32"), np.array([[0, 4, 4, 20, 24]], "float32"))
np.testing.assert_allclose(columns, np.full((1, 72, 4), 27.0), rtol=1e-6)
print(model, columns.shape)
