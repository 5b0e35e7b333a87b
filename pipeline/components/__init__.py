"""The component types, one to a file."""
