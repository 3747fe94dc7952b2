"""Assembles the report from what the stages found."""
