"""Lossless graph rewriting. `fuse.fuse` is the way in, and `catalogue` lists the rules."""
