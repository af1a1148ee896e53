"""Logistic and linear regression across parties, with an arbiter that holds the key."""
