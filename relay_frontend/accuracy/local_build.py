"""A model that is built only to be measured: for this machine, whatever the target."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_artifact import write_artifact
from relay_frontend.graph.ir import Graph
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.signature import Signature
from relay_frontend.transform.pipeline import run_phases
from schedules.planning.options import BuildOptions
from schedules.records.history import History

_log = logging.getLogger("topi_ext")


def built_here(graph: Graph, signature: Signature, options: BuildOptions) -> Artifact:
    """`graph` has been through the phase "layout"."""
    here = replace(options, target=options.preparing, history=History({}))
    with unannounced():
        graph = run_phases(graph, here, first="precision", last="precision")
        return write_artifact(graph, signature, here, IrDump(None))


@contextmanager
def unannounced() -> Iterator[None]:
    """Such a build's counts of kernels and records would pass for those of the user's model."""

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno != logging.INFO

    _log.addFilter(is_shown)
    try:
        yield
    finally:
        _log.removeFilter(is_shown)
