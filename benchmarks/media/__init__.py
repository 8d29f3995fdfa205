"""What `make bench-media` measures."""
