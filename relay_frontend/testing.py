"""Left out. A script may import it; to use it is an error that says what to use instead."""

from relay_frontend.left_out import attributes_of

__getattr__ = attributes_of("testing")
