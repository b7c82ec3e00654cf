"""Actual against golden: metrics, verdict and hypotheses."""
