"""Questions to answer before any data exist."""
