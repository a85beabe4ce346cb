"""Delayed latents across multiple groups (mDLAG)."""
