"""Connections for the tests of the connectors."""
