"""`python -m benchmarks.serving`, which `make bench-serving` runs."""

from benchmarks import suite

if __name__ == "__main__":
    suite.main(
        "serving",
        ("chat", "voice", "uploads", "shares", "no_work", "costs", "wake_ups", "cell", "open_streams"),
    )
