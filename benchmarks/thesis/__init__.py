"""The thesis's experiments, run again."""
