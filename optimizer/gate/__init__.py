"""The limits that a model is held to, and the checks against them."""
