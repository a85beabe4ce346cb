"""Samplers of the exact posterior, which check variational Laplace. They see arrays and a log density only."""
