"""Tests of several packages together, or with real processes, models or a Kubernetes control plane."""
