"""The graph asks, the schedules answer: the algorithm, packing and knobs of a workload."""
