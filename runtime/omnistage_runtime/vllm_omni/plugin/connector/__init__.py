"""OmnistageConnector, which carries payloads between the stages of a cell over authenticated TCP.

Modules, from the top layer down:

- `omni_connector`: the implementation of vLLM-Omni's connector interface.
- `sender`: the sending end of an edge, which listens.
- `receiver`: the receiving end of an edge, which connects.
- `payload_buffer`: the payloads that a sender holds until they are taken.
- `protocol`: the handshake, the frames and the connection.
"""
