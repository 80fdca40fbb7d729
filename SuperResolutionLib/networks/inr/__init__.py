"""The two-factor implicit neural representation, fitted to each subject."""
