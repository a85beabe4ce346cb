"""The `vbjax` command. Only the command that runs imports JAX."""
