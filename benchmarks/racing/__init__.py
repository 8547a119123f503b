"""The code behind `benchmarks/race`."""
