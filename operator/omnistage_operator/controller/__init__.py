"""The operator's I/O: kopf's watches feed one queue, whose one worker reconciles a pipeline at a time."""
