"""Where upstream records which ranks share the tiles of a frame. It finds this module by name."""

STATE = {}


def get_parallel_state():
    return STATE
