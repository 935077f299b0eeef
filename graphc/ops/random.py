"""Random bits from a counter, as composites."""
