"""From fits to conclusions about a group."""
