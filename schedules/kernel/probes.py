"""What the probes of every target share. The saved file's format fixes these numbers."""

from tvm import tirx

from topi_ext.language.sizes import as_index

FLOPS_A_ROW = 1 << 24
FMA_ROW = 256
COPY_ROW = 1024


def rows_of(name: str, count: tirx.Var, width: int) -> tirx.Buffer:
    return tirx.decl_buffer([count, as_index(width)], "float32", name, layout=None)
