"""Transformations from graph to graph. Each module has its own rules for the ops that hold graphs."""
