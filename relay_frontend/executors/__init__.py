"""What Relay's ways to build and run a model share: their arguments, results and timing."""
