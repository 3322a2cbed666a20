"""This machine: its CPU, GPU, threads and files. Nothing here needs TVM's compiler."""
