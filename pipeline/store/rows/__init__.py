"""Records as rows, and back."""
