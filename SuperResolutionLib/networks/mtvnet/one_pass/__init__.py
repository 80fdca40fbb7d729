"""The any-ratio network of release 0.1.0, with its input features. Its weights and runs must keep their outputs."""
