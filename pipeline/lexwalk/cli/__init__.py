"""The `lexwalk` command: argument parsing and output formatting."""
