"""`make demo`: serve deploy/voice.yaml, ask it a spoken question, and clean up."""
