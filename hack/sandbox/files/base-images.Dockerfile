# What the sandbox uses in place of images that would come from a registry.

# python:3.11-slim: a Python that pip may install into.
FROM localhost/debian AS python
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/sbin:/usr/bin

# vLLM's image: the engines are the host's .venv, mounted at /opt/engines. They come last on Python's path,
# and their own .pth files are not read, so Omnistage comes from the image and never from the checkout.
FROM python AS vllm
RUN cd /opt/venv && for packages in lib/*/site-packages; do \
        echo "/opt/engines/$packages" > "$packages/engines.pth"; \
    done

# vLLM-Omni's image, which has nothing of Omnistage: the host's build/vllm-omni is mounted at /opt/vllm-omni.
FROM vllm AS vllm-omni
RUN cd /opt/venv && for packages in lib/*/site-packages; do \
        echo /opt/vllm-omni > "$packages/before-engines.pth"; \
    done

# The process that holds a pod's namespaces open.
FROM localhost/debian AS pause
USER 65535
CMD ["/usr/bin/sleep", "infinity"]
