"""`python -m benchmarks.data`, which `make bench-data` runs."""

from benchmarks import suite

if __name__ == "__main__":
    suite.main("data", ("round_trip", "bulk", "first_audio", "streams", "batching"))
