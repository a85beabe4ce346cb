"""Spectral DCM: a network fitted to the cross-spectra of its regions (Friston et al. 2014)."""
