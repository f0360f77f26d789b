"""Findings about a model, a surrogate and a record."""
