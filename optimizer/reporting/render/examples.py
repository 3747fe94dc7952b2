"""Lays out the samples that the result page shows side by side."""
