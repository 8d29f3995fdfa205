"""The gateway's backend for vLLM-Omni cells: a proxy that balances, hides admin routes and reports failures.

It passes bytes and WebSocket messages on, with aiohttp as its client, and validates no body.
"""
