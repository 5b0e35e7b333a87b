"""A run again under other rubrics, from its stored scores."""
