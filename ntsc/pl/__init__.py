"""Figures of the stored results."""
