"""From declarations to one TIR function: stages into nests, and what rules write them with."""
