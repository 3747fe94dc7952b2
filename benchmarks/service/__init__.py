"""The service under load and under faults. See benchmarks/README.md."""
