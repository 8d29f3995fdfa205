"""For each model, a module whose `make(folder)` writes a tiny checkpoint, and a manifest that serves it."""
