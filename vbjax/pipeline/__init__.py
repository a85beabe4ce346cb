"""From a study file to a report: read, fit, check, compare, and estimate group effects."""
