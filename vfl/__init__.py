"""Federated learning for organisations that may not pool their data."""
