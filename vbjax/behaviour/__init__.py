"""Ready models of learning and choice."""
