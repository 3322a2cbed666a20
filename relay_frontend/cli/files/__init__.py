"""The files that a command reads and writes, other than models and logs."""
