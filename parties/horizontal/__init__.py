"""Horizontal learning: clients hold different rows with the same columns, and a server sums."""
