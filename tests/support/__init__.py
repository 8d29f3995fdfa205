"""Code that several test folders and the benchmarks share. It holds no tests."""
