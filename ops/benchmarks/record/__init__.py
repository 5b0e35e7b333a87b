"""Reading a large run back."""
