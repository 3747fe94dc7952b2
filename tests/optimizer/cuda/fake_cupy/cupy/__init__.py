"""As much of CuPy as the product calls, on the emulator, for a job's own process to import."""
