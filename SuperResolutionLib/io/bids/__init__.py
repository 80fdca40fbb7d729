"""BIDS data sets: their layout, sidecars and derivatives."""
