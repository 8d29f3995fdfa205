"""Images, video and sound in files. The gateway only probes a file, and a stage decodes it.

Every call blocks: make it off the event loop.
"""
