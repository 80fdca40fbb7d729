"""Whether a method helps, and why it did what it did."""
