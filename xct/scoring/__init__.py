"""Scores of predicted volumes on a split of cases, and the baselines that a model has to beat."""
