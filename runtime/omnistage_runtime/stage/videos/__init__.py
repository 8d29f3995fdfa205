"""Video jobs, which outlive the request that made them.

A job lives in the last stage of its route, so that it needs no gateway in particular. That stage asks the
others, and itself, for the frames just as a gateway would, and keeps the video on its own disk.
"""
