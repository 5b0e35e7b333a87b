"""What the pipeline itself costs."""
