"""Plans and results as spreadsheets, and as the `name=value` words of a command."""
