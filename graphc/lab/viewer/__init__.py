"""Pictures of a graph: a page that steps through the passes, and Graphviz's text."""

from .page import View, view

__all__ = ["View", "view"]
