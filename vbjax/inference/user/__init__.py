"""A `vb.Model` as a problem for the driver, with automatic derivatives."""
