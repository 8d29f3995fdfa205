"""Which node and which devices a replica gets, and why."""
