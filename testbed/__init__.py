"""Real servers and real `fusewright` processes on loopback, for the tests and the benchmarks."""
