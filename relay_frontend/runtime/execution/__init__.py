"""A model's code and weights on TVM's virtual machine, on a CPU or a GPU."""
