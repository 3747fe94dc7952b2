"""Running models, and measuring their fidelity, latency and memory."""
