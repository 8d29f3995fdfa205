# The image of the operator, the gateway and the launcher of cells. It has no engine, and so no PyTorch.
# Build it from the root of the repository:
#
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/docker/omnistage.Dockerfile \
#       -t REGISTRY/omnistage:TAG --push .

ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY requirements/lock.txt /out/
RUN python3 -m pip install --no-cache-dir --constraint /out/lock.txt hatchling
COPY . .
RUN python3 -m hatchling build --target wheel --directory /out \
    && python3 -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
        print(*project["dependencies"], sep="\n")' > /out/dependencies.txt

FROM ${BASE}
# The dependencies come first, so that this layer stays cached until their list or the lock file changes.
COPY --from=build /out/dependencies.txt /out/lock.txt /opt/omnistage/
RUN python3 -m pip install --no-cache-dir \
    --requirement /opt/omnistage/dependencies.txt --constraint /opt/omnistage/lock.txt
COPY --from=build /out/*.whl /opt/omnistage/
RUN python3 -m pip install --no-cache-dir --no-deps /opt/omnistage/*.whl

# The user has no entry in /etc/passwd, so libraries that want its name read USER.
ENV HOME=/tmp USER=omnistage PYTHONUNBUFFERED=1
USER 65532:65532
CMD ["omnistage", "--help"]
