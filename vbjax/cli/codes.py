"""The exit codes of every command."""

SUCCESS, POOR_FIT, BAD_INPUT = 0, 1, 2
