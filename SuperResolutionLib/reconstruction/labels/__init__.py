"""Label maps on the result's grid: by their shapes, along the sharp image's edges, and true to what was drawn."""

from .carrying import carry_labels, check_labels

__all__ = ["carry_labels", "check_labels"]
