"""From counts to published vectors."""
