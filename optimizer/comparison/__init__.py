"""Judges one model against another, and optimizes nothing."""
