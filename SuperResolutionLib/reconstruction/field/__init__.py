"""The implicit neural representation: a two-factor field, fitted to the scans through their operators."""
