"""Tune a product on the GPU that this process sees, then build with the log and check it."""

import sys
import time
import warnings

sys.modules["torch"] = sys.modules["ml_dtypes"] = sys.modules["sklearn"] = None  # slow to import

import numpy as np  # noqa: E402
import tvm  # noqa: E402
from tvm import rpc, te  # noqa: E402
from tvm.rpc.tracker import Tracker  # noqa: E402

import schedules  # noqa: E402
import topi_ext  # noqa: E402
from relay_frontend import autotvm  # noqa: E402


def main(log, where):
    x, weight = te.placeholder((33, 20)), te.placeholder((17, 20))
    args, options = [x, weight, topi_ext.linear(x, weight)], {}
    if where == "over RPC":
        tracker = Tracker("127.0.0.1", 19500, 19900, silent=True)
        server = rpc.Server(
            "127.0.0.1", 19500, 19900, tracker_addr=("127.0.0.1", tracker.port), key="gpu"
        )
        while not rpc.connect_tracker("127.0.0.1", tracker.port).summary()["server_info"]:
            time.sleep(0.1)
        options = dict(rpc_tracker=f"127.0.0.1:{tracker.port}", rpc_key="gpu")
    autotvm.tune(autotvm.task.create(args, "cuda"), 3, log, timeout=90, verbose=False, **options)
    if options:
        server.terminate()
        tracker.terminate()
    warnings.simplefilter("error")  # such as that no kernel matched
    kernel = schedules.build(args, "cuda", tuning_records=log)
    a, b = np.random.default_rng(0).random((2, 33, 20), "float32")
    out = tvm.runtime.empty((33, 17), "float32", tvm.cuda())
    kernel(tvm.runtime.tensor(a, tvm.cuda()), tvm.runtime.tensor(b[:17], tvm.cuda()), out)
    np.testing.assert_allclose(out.numpy(), a @ b[:17].T, rtol=1e-5)


if __name__ == "__main__":
    main(*sys.argv[1:])
