"""The gateway in front of vLLM-Omni cells: a proxy that balances, hides admin routes and reports failures.

It runs on aiohttp at both ends, since it passes bytes and WebSocket messages on and validates no body.
"""
