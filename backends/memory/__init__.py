"""Where values live: regions of buffers, the steps that touch them, and their addresses in the arena."""
