"""The saved file, and running it. Nothing here imports PyTorch or TVM's compiler."""
