"""Estimates a job's time, memory and disk usage from a sample of its corpus."""
