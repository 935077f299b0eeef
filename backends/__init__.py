"""The built-in back ends. Each registers itself when it is imported."""
