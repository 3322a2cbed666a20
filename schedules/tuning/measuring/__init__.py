"""Building, checking and timing a candidate, in a process of its own or over RPC."""
