"""A model that takes a camera's frames, since its preprocessing is built into it."""
