"""Operators on torch tensors. Volumes are [x, y, z] and images [view, row, col]."""
