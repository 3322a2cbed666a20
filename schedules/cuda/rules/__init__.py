"""The rules for GPUs. `schedules.cuda.RULES` lists them in order."""
