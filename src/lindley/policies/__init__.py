"""Networks that map a history to the next design."""
