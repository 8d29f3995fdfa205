# Makes the bridge that the nodes plug into, then holds its network namespace open.
set -euo pipefail

ip link set lo up
ip link add hub type bridge
ip address add "$HUB/24" dev hub
ip link set hub up

touch "$READY"
exec sleep infinity
