"""Estimating from other treatments: missing pairs, doses, times, combinations and new treatments."""
