"""Starts the clusters that profiles describe, each with a new TLS key."""
