"""Working with a stored run."""
