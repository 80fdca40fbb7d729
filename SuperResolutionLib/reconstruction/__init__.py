"""The solver and its priors."""
