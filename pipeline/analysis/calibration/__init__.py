"""How well each component agrees with labels."""
