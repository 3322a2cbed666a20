"""From the planned graph to what a saved model holds: its code and its description."""
