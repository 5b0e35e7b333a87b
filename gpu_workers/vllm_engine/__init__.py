"""Models on a vLLM server of our own."""
