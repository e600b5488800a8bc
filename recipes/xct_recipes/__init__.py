"""Named recipes, in one folder for each method."""
