"""From a judge's reply to its verdict."""
