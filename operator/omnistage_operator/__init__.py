"""The operator. Every decision is a pure function of what is observed; only `controller` does I/O."""
