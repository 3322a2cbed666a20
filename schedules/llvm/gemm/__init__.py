"""The matrix product on a CPU: its instruction, its register tile and its cache blocks."""
