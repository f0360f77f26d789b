"""Density and critic networks, and the one training loop."""
