"""The pose and the gain of each slice, under a prior of what the acquisition can do."""
