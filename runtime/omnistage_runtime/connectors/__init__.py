"""Connections between the gateway and the stages, and from one stage to the next.

Two peers share one connection for all of their requests. Each request sends a stream of chunks over it, and
each chunk is one frame. The tensors of a large chunk are called a payload. How a payload travels is the only
difference between the connectors.

Modules, from the top layer down:

- `endpoints`: dials and listens, and chooses the transport for a connector's name.
- `streams`: one request's stream of chunks, with flow control.
- `connection`: sends and parses frames, and detects a silent peer.
- `libraries`: loads NIXL or Mooncake when an edge names it.
- `nixl`: reads a peer's memory with NIXL.
- `mooncake`: reads a peer's memory with Mooncake.
- `staging`: the payload transport for those two libraries.
- `shared_memory`: the payload transport inside one pod.
- `tcp`: the payload transport over the connection's own socket.
- `tensor_transport`: the base class of the payload transports.
- `segments`: pools of memory for payloads.
- `socket_io`: non-blocking reads and writes on a socket.
- `frames`: the wire format.
- `packing`: converts tensors to bytes and back.
- `negotiation`: opens a socket, and agrees on its connector.
- `handshake`: mutual authentication with the pipeline token.
- `messages`: the messages about requests.
- `control_messages`: the messages about the connection and its payloads.
- `network_interfaces`: restricts a transfer library to one network interface.
- `heartbeat_thread`: sends heartbeats while the event loop is blocked.
- `metrics`: the connectors' Prometheus metrics.
"""
