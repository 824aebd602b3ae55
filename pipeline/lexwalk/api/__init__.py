"""The functions that `lexwalk` exports."""
