"""Builds the objects that the operator creates, as plain JSON. Nothing here decides whether or where."""
