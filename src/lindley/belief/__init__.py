"""The posterior as weighted particles: update, resample, move, summarise."""
