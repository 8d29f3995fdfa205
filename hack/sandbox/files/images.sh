# Builds the images from /context, and unpacks them into the containerd store at /var/lib/containerd.
set -euo pipefail

build() {
    local tag=$1 dockerfile=$2
    shift 2
    buildah build --isolation chroot --pull-never --layers --tag "$tag" --file "$dockerfile" "$@" /context
}

# pip in a build uses the host's index and certificates, and neither ends up in the image.
build_with_pip() {
    build "$@" --volume /run/pip.conf:/etc/pip.conf:ro --volume /run/ca.crt:/run/ca.crt:ro
}

# Hands containerd only the layers that it lacks: buildah skips a layer that is already linked into the layout.
load() {
    local layout
    layout=$(mktemp --directory)
    mkdir -p "$layout/blobs/sha256"
    find /var/lib/containerd/*.content -path '*/blobs/*' -type f -exec ln -st "$layout/blobs/sha256" {} +
    buildah push --quiet --disable-compression "$1" "oci:$layout:$1"
    find "$layout" -type l -delete
    tar --create --directory "$layout" oci-layout index.json blobs | ctr images import -
    rm -r "$layout"
}

# The old image keeps a name until the new one is unpacked, or layers that they share may be collected midway.
replace() {
    ctr images tag --force "$1" localhost/replaced:dev &>/dev/null || true
    load "$1"
    ctr images remove --sync localhost/replaced:dev
}

printf '[global]\ncert = /run/ca.crt\nindex-url = %s\ndisable-pip-version-check = true\n' "$INDEX" >/run/pip.conf

if ! buildah inspect --type image localhost/pause:dev &>/dev/null; then
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$BASE_ROOT" /
    buildah commit --quiet --rm "$container" localhost/debian
fi
for name in python vllm vllm-omni pause; do
    build "localhost/$name:dev" "$FILES/base-images.Dockerfile" --target "$name"
done

read -r runtime aliases <<<"$RUNTIME_IMAGES"
build_with_pip "$OMNISTAGE_IMAGE" "$DOCKERFILES/omnistage.Dockerfile" --build-arg BASE=localhost/python:dev
build_with_pip "$runtime" "$DOCKERFILES/runtime.Dockerfile" --build-arg BASE=localhost/vllm:dev \
    --volume /opt/engines:/opt/engines:ro

export CONTAINERD_NAMESPACE=k8s.io
containerd --config <(printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]') --log-level error &
ctr --connect-timeout 60s version >/dev/null
for image in localhost/pause:dev localhost/vllm-omni:dev "$OMNISTAGE_IMAGE" "$runtime"; do
    replace "$image"
done
for alias in $aliases; do
    ctr images tag --force "$runtime" "$alias"
done
for alias in $VLLM_OMNI_IMAGES; do
    ctr images tag --force localhost/vllm-omni:dev "$alias"
done
kill %1
wait
