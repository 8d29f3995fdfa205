"""The next step from what exists toward what is wanted. `planning` is the way in."""
