"""Rewrites a function so that its control flow calls `statements`, where it may meet traced values."""
