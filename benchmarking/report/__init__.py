"""From the stored results to docs/performance.md and its charts."""
