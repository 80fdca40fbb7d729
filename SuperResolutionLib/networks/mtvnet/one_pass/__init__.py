"""Release 0.1.0's network, frozen: it is no longer trained, and its weights must keep their outputs."""
