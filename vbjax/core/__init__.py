"""What a model, a prior, a source, data and a result are."""
