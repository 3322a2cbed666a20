"""The user's Python objects: where they keep things, and putting back what a trace changed."""
