"""The asking side of a request: a gateway's, or that of a stage which sees a video job through."""
