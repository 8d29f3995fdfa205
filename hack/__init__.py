"""Tools for working on Omnistage: the set-up, the sandbox cluster and the demo. None of it ships."""
