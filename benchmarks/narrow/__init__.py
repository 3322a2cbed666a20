"""Speed and accuracy in bfloat16 and int8, beside the peers at the same precision."""
