"""The C runtime that is linked into each CPU model, its header, and how they are built."""
