"""Facts about a whole graph, for passes and back ends: what is known before a call, and what fuses."""
