"""The matrix product on a GPU: its tiles, and the loop over shared memory."""
