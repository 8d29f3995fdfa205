"""Turns a fresh clone into a working one: `python3 -m hack.install [venv] [programs] [models]`.

It runs before .venv exists, so modules import only the standard library at their top. A step that needs
more runs itself again under a Python that has it.
"""
