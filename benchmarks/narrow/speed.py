"""One network at one precision, raced against the peers and against our own float32."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import engines, race
from . import errors, peers, targets
from .networks import Network

_OURS = "topi-ext"
# Random weights amplify rounding, so an error is too large only if it is beyond both of these.
_USUAL_ERROR = {"bfloat16": 0.1, "int8": 0.2}
_TIMES_THE_BEST_PEERS = 2


@dataclass(frozen=True)
class Contest:
    precision: str
    peers: Sequence[str]
    threads: int
    options: dict[str, Any]
    """For both of our builds."""
    cache: Path
    has_targets: bool

    def prepare(self, network: Network) -> bool:
        """Only make the peers' files, and print where they are."""
        with tempfile.TemporaryDirectory() as scratch:
            folders = self._peer_folders(network, Path(scratch))
        for name, folder in folders.items():
            print(f"  {name}: {folder}")
        return len(folders) == len(self.peers)

    def run(self, network: Network) -> bool:
        """Print each engine's time and error. False if either of our builds is wrong."""
        module, args = network.module, network.args
        with torch.no_grad():
            expected = module(*args)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            narrow = self.options | network.options(self.precision)
            race.save_ours(module, args, folder / "model.tvm", narrow)
            race.save_ours(module, args, folder / "float32.tvm", self.options)
            ours = dict.fromkeys((_OURS, engines.OUR_FLOAT32), folder)
            folders = ours | self._peer_folders(network, folder)
            with race.started(folders, args, self.threads, ours) as (workers, outputs):
                if not race.is_right(outputs[engines.OUR_FLOAT32], expected):
                    return False
                measured = {name: errors.of_outputs(outputs[name], expected) for name in workers}
                times = race.time_in_turns(workers, measured, _OURS)
        rivals = [name for name in times if name not in ours]
        self._print_leads(network.spec, times, rivals)
        best_peer = min((measured[name] for name in rivals), default=0)
        limit = max(_USUAL_ERROR[self.precision], _TIMES_THE_BEST_PEERS * best_peer)
        is_close = measured[_OURS] <= limit
        if not is_close:
            print(f"  WRONG: the error is {measured[_OURS]:.1e}, and the limit {limit:.1e}")
        return is_close

    def _peer_folders(self, network: Network, folder: Path) -> dict[str, Path]:
        onnx_file = folder / "model.onnx"
        try:
            if self.peers:
                race.export_onnx(network.module, network.args, onnx_file)
        except Exception as failure:
            race.report_failure(" and ".join(self.peers), failure)
            return {}
        return peers.prepare(network, self.peers, onnx_file, self.cache)

    def _print_leads(self, spec: str, times: dict[str, float], rivals: list[str]) -> None:
        aims: dict[str, float | None] = {}
        if rivals:
            aims[min(rivals, key=times.__getitem__)] = targets.over_peers(spec, self.precision)
        aims[engines.OUR_FLOAT32] = targets.over_float32(spec, self.precision)
        for baseline, aim in aims.items():
            race.print_lead(times, _OURS, baseline, aim if self.has_targets else None)
