"""Ways to read and compare answers that several bundled benchmarks share."""
