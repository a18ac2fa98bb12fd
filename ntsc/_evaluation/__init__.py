"""Folds of an evaluation, and their scoring."""
