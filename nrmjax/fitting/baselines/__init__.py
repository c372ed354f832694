"""Fitting the paper's baselines."""
