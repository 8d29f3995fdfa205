"""`make bench-placement`: Omnistage beside plain Deployments, on the real scheduler with simulated nodes."""
