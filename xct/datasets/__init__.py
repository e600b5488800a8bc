"""Cases for the methods that learn: volumes on one cubic grid in [0, 1], each with its views.

Start at `loading.load`. Importing this package, or its `settings`, loads no torch.
"""
