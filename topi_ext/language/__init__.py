"""What declarations are written in: stages, sizes, requirements and faults."""
