"""Losses, as composites."""
