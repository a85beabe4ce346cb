"""Checks on a fit."""
