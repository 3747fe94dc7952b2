"""The process that runs a job: its entry, its limits, its clock and its output folder."""
