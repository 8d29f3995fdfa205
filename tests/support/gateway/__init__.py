"""Helpers for the tests of the gateway, its memory limit and its playground."""
