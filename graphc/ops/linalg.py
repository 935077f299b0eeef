"""Linear algebra on small and batched matrices, as composites."""
