# The image of native stage pods, on top of vLLM's image for one platform. Build it from the root of the repository:
#
#   docker build -f deploy/docker/runtime.Dockerfile --build-arg BASE=vllm/vllm-openai:v0.30.0 \
#       -t REGISTRY/omnistage-runtime:cuda .
#
# EXTRAS is a comma-separated list of the project's extras. `piper` brings in piper-tts, which is GPL-3.0;
# pass EXTRAS=diffusers,snac to leave it out. The Mooncake and NIXL connectors use the libraries in BASE, if it
# has them: see docs/concepts/connectors.md.
#
# The build only adds packages. It fails if it would change a package that BASE has.

ARG BASE=vllm/vllm-openai:v0.30.0

FROM ${BASE} AS build
USER 0
WORKDIR /src
COPY requirements/lock.txt /out/
RUN python3 -m pip install --no-cache-dir --constraint /out/lock.txt hatchling
COPY . .
RUN python3 -m hatchling build --target wheel --directory /out

FROM ${BASE}
USER 0
# The dependencies come first, so that this layer stays cached until pyproject.toml or the script changes.
ARG EXTRAS=diffusers,piper,snac
COPY pyproject.toml deploy/docker/add_dependencies.py /opt/omnistage/
RUN PIP_NO_CACHE_DIR=1 python3 /opt/omnistage/add_dependencies.py /opt/omnistage/pyproject.toml --extras "${EXTRAS}"
COPY --from=build /out/*.whl /opt/omnistage/
RUN python3 -m pip install --no-cache-dir --no-deps /opt/omnistage/*.whl

# The user has no entry in /etc/passwd, so libraries that want its name read USER.
ENV HOME=/tmp USER=omnistage PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT []
CMD ["omnistage", "--help"]
