"""Rollouts, sweeps and their results."""
