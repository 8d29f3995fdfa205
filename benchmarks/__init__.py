"""Measurements, each a ratio or a count within one run. They borrow the tests' fixtures."""
