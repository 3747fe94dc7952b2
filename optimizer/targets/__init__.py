"""Where a model will run. Each target is one file, and one line in `catalogue.py`."""
