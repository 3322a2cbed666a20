"""Serve one RPC session with TVM's runtime alone, on the given socket and in the given folder."""

import socket
import struct
import sys
from pathlib import Path

# tvm_ffi would import these, for minutes under an emulator.
sys.modules["torch"] = sys.modules["ml_dtypes"] = None

import tvm_ffi  # noqa: E402

from schedules.host.loading import load_tvm_runtime  # noqa: E402


def serve(listener, folder):
    load_tvm_runtime()
    load_tvm_runtime("libtvm_runtime_extra.so")
    register = tvm_ffi.register_global_func
    register("tvm.rpc.server.workpath", lambda name: str(folder / name))
    register("tvm.rpc.server.load_module", lambda name: tvm_ffi.load_module(folder / name))
    connection, _ = listener.accept()
    greeting = connection.recv(8, socket.MSG_WAITALL)
    key = connection.recv(struct.unpack("<ii", greeting)[1], socket.MSG_WAITALL)
    connection.sendall(greeting + key)
    tvm_ffi.get_global_func("rpc.ServerLoop")(connection.fileno())


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
