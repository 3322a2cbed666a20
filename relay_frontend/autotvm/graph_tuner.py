"""Left out. A script may import these; to call one is an error that says what to use instead."""

from relay_frontend.left_out import refusing

DPTuner = refusing("the graph tuner DPTuner", "autotvm.graph_tuner")
PBQPTuner = refusing("the graph tuner PBQPTuner", "autotvm.graph_tuner")
