"""Where kernels are run: in this process, or on a server that TVM's RPC tracker lends."""

import hashlib
import socket
import struct
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import rpc
from tvm.rpc import base
from tvm.target import Target

from schedules.host.loading import load_library
from schedules.targets import machine_of
from schedules.tuning.measuring import remote_cpu

PATIENCE = 5  # seconds, for each answer of a tracker

# By target and size: the memory that weights are read from, and the place in it.
Pools = dict[tuple[str, int], tuple[Any, Any]]


@dataclass(frozen=True)
class Tracker:
    host: str
    port: int
    key: str

    @classmethod
    def parse(cls, address: str | None, key: str | None) -> "Tracker | None":
        if address is None and key is None:
            return None
        if not address or not key:
            raise ValueError("give both an RPC tracker and an RPC key, or neither")
        host, _, port = str(address).rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError(f"an RPC tracker is HOST:PORT, not {address!r}")
        return cls(host.strip("[]"), int(port), key)

    def count_servers(self) -> int:
        """How many have our key; at least one. TVM's own client would wait for ever."""
        where = f"the RPC tracker at {self.host}:{self.port}"
        greeting = struct.pack("<i", base.RPC_TRACKER_MAGIC)
        try:
            with socket.create_connection((self.host, self.port), PATIENCE) as connection:
                connection.sendall(greeting)
                if base.recvall(connection, len(greeting)) != greeting:
                    raise OSError("something else answered")
                base.sendjson(connection, [base.TrackerCode.SUMMARY])
                _, summary = base.recvjson(connection)
        except OSError as error:
            raise ConnectionError(f"cannot reach {where}: {error.strerror or error}") from None
        keys = [server["key"].removeprefix("server:") for server in summary["server_info"]]
        if self.key not in keys:
            others = f"; it has {sorted(set(keys))}" if keys else ""
            raise ConnectionError(f"{where} has no server with the key {self.key!r}{others}")
        return keys.count(self.key)


class Local:
    def __init__(self) -> None:
        self.pools: Pools = {}

    def device(self, kind: int) -> tvm.runtime.Device:
        return tvm.runtime.device(kind)

    def load(self, library: bytes) -> tvm.runtime.Module:
        return load_library(library)


class Remote:
    """One session, which the server ends after `timeout` seconds even if a kernel hangs."""

    def __init__(self, tracker: Tracker, target: Target, threads: int, timeout: float) -> None:
        self.pools: Pools = {}
        self._loaded: dict[str, tvm.runtime.Module] = {}
        try:
            client = rpc.connect_tracker(tracker.host, tracker.port)
            self._session = client.request(tracker.key, session_timeout=timeout, max_retry=1)
            theirs = self._session.get_function("runtime.NumThreads")()
        except (OSError, RuntimeError) as error:
            raise ConnectionError(f"no RPC server could be had: {error}") from None
        self._require_fits(target)
        if target.kind.name == "llvm" and threads != theirs:
            raise ValueError(
                f"the RPC server runs {theirs} threads, but the target is for {threads}: start "
                f"it with TVM_NUM_THREADS={threads}, or add -num-cores={theirs} to the target"
            )

    def device(self, kind: int) -> tvm.runtime.Device:
        return self._session.device(kind)

    def load(self, library: bytes) -> tvm.runtime.Module:
        # Two sets of knobs can give one library, and writing over a loaded file crashes the server.
        if (name := _name(library)) not in self._loaded:
            self._session.upload(bytearray(library), name)
            self._loaded[name] = self._session.load_module(name)
        return self._loaded[name]

    def _require_fits(self, target: Target) -> None:
        """An illegal instruction would end the server."""
        ours = machine_of(target)
        problem = f"the target is {ours.architecture} ({ours.cpu}), but the RPC server"
        try:
            host = self.device(tvm.cpu().dlpack_device_type())
            lacking = remote_cpu.lacking(target, self.load, host)
        except RuntimeError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise ValueError(
                f"{problem} cannot load such code; give its architecture in -mtriple ({cause})"
            ) from None
        if missing := sorted(lacking.intersection(ours.required)):
            raise ValueError(
                f"{problem} lacks {', '.join(missing)}: name its CPU in -mcpu, and take what a "
                f"virtual machine hides out with -mattr={','.join(f'-{name}' for name in missing)}"
            )


Station = Local | Remote


def _name(library: bytes) -> str:
    """The loader would take a second library of the same name for the first."""
    return f"{hashlib.sha256(library).hexdigest()[:16]}.so"
