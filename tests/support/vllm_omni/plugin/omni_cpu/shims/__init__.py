"""Every module here is imported when Python starts, so it imports nothing heavy outside its hooks.

A shim may replace an accelerator's kernel with plain torch. It never replaces a model's logic or a transfer.
"""
