"""The variational Laplace loop, and how batches of problems run. Nothing here knows a model family."""
