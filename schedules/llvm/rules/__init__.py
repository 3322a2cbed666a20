"""The rules for CPUs. `schedules.llvm.RULES` lists them in order."""
