"""Task metrics. Each compares a candidate with the original, so none but top-1 needs labels."""
