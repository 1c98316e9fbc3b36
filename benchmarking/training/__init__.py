"""The workloads and contenders of the training suite."""
