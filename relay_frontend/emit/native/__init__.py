"""A CPU's `main`, as LLVM IR: its formulas of sizes, and the tables that the C runtime follows."""
