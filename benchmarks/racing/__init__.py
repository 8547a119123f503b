"""The code behind `benchmarks/race`, `benchmarks/saturate` and `benchmarks/overlap`."""
