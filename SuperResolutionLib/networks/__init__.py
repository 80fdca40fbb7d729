"""MTVNet, the two-factor field, and weights files."""
