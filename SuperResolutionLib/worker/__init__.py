"""The process that computes for Slicer, which must stay responsive and never import torch."""
