"""What an operator changes: cancel, retry and prune."""
