"""A model that is built only to be measured: for this machine, whatever the target."""

import logging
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

    def is_shown(record: logging.LogRecord) -> bool:
        """Its counts of kernels and records would pass for those of the user's model."""
        return record.levelno != logging.INFO

    here = replace(options, target=options.preparing, history=History({}))
    _log.addFilter(is_shown)
    try:
        graph = run_phases(graph, here, first="precision", last="precision")
        return write_artifact(graph, signature, here, IrDump(None))
    finally:
        _log.removeFilter(is_shown)
