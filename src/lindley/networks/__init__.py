"""Density networks, and the one training loop."""
