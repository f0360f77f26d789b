"""Plots and HTML from plain arrays."""
