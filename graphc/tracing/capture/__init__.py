"""Captured state: the walk that finds it, the guards on it, and the changes that a function made to it."""
