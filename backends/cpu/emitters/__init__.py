"""Emitters: each writes a kernel in the loop IR, and obeys any legal schedule."""
