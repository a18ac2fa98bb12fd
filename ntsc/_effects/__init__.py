"""Measured changes, and the estimates of those that were not measured."""
