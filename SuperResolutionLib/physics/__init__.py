"""How a scanner sees anatomy: slice profiles, scans and their operators."""
