"""What runs in the sandbox. Its interpreter may be any, so these import only the standard library."""
