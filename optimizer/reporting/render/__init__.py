"""What the user reads: the reports, and the script that runs a delivered model."""
