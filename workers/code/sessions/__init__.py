"""A session is one process of a program, and the tests that it is put through."""
