"""The workloads and contenders of the clip benchmarks."""
