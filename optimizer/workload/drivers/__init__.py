"""The ways of running a model on its samples. `Workload.drivers` picks among them."""
