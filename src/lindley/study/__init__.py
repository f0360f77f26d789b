"""The loop, the automatic choice of methods, the record and its store."""
