"""`python -m benchmarks.media`, which `make bench-media` runs."""

from benchmarks import suite

if __name__ == "__main__":
    suite.main("media", ("conversion",))
