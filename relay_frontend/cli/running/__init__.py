"""What `topi-ext run` does with one input, and with many: files, folders and videos."""
