"""The stage process: one engine, serving the requests that the gateway announces."""
