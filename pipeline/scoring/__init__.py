"""From groups and scores to advantages, with no I/O."""
