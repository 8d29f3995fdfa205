"""The OpenAI-compatible front end. It keeps no state but open requests, and loads no model."""
