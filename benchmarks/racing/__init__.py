"""The code behind `benchmarks/race` and `benchmarks/saturate`."""
