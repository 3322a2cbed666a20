"""The graph that the passes work on, and how a Relax module becomes one."""
