# CI runs these steps natively, in tests/deployment, so keep to the instructions that it knows.
FROM python:3.11-slim-bookworm AS build
# Such as "openvino".
ARG EXTRAS=""
# The kernel libraries for the option `platforms`. An empty value saves minutes of compiling.
ARG FUSEWRIGHT_PLATFORMS="all"
RUN apt-get update --quiet && apt-get install --quiet --yes --no-install-recommends g++ make
COPY . /opt/source
RUN python3 -m venv /opt/fusewright
RUN /opt/fusewright/bin/pip install --quiet --no-cache-dir \
    --constraint /opt/source/requirements.lock "/opt/source${EXTRAS:+[$EXTRAS]}"
# Any value swaps ONNX Runtime for its GPU build, with the libraries that its providers link to,
# and adds CuPy, which runs our CUDA kernel with the NVRTC among them.
ARG GPU=""
RUN [ -z "$GPU" ] || { /opt/fusewright/bin/pip uninstall --quiet --yes onnxruntime \
    && /opt/fusewright/bin/pip install --quiet --no-cache-dir \
       "onnxruntime-gpu[cuda,cudnn]==$(sed -n 's/^onnxruntime==//p' /opt/source/requirements.lock)" \
       "$(grep ^cupy- /opt/source/requirements.lock)" \
       tensorrt-cu13-libs==10.16.1.11; }

FROM python:3.11-slim-bookworm AS service
COPY --from=build /opt/fusewright /opt/fusewright
RUN install --directory --owner=10001 --group=10001 --mode=700 /var/lib/fusewright
ENV PATH="/opt/fusewright/bin:${PATH}" \
    FUSEWRIGHT_DATA_DIR=/var/lib/fusewright \
    FUSEWRIGHT_RUNTIMES_DIR=/var/lib/fusewright/runtimes \
    FUSEWRIGHT_LOG_FORMAT=json \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/fusewright
VOLUME /var/lib/fusewright
EXPOSE 8000
ENTRYPOINT ["fusewright"]
CMD ["serve", "--host", "0.0.0.0"]
