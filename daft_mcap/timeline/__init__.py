"""Time: pure integer arithmetic on windows, slots, clusters, matches and task plans. No I/O."""
