"""A narrow build: it calibrates, measures its error, and widens layers until that is in bounds."""
