"""The code worker: it runs what the model wrote against tests, in a sandbox."""
