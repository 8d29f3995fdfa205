"""Starts stage processes and answers for them, in a pod or on one machine."""
