"""Gateways, stages and launchers for the tests of the runtime."""
