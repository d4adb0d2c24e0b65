# The Debian package, installed. docs/deployment.md shows how to run it.
#
#   docker build -t opchain .
#   docker build -t opchain:cuda --build-arg VARIANT=cuda .
ARG VARIANT=cpu

FROM debian:12-slim AS tools-cpu
WORKDIR /src
# On its own, so that an edit to the source doesn't install the packages again.
COPY scripts/setup scripts/
RUN scripts/setup package
# Debian 12's GCC and CMake are too old, so these come from conda-forge and PyPI.
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
RUN apt-get install -y --no-install-recommends ca-certificates python3-pip \
 && micromamba create -qy -c conda-forge -p /opt/gcc gxx_impl_linux-64=16 \
 && pip install --no-cache-dir --target /opt/cmake 'cmake==4.4.*' \
 && ln -s /opt/cmake/cmake/data/bin/cmake /opt/cmake/cmake/data/bin/cpack /usr/local/bin
ENV CC="/opt/gcc/bin/x86_64-conda-linux-gnu-gcc --sysroot=/" \
    CXX="/opt/gcc/bin/x86_64-conda-linux-gnu-g++ --sysroot=/"

# NVIDIA's images aren't Debian's, so the Toolkit comes from its wheels.
FROM tools-cpu AS tools-cuda
RUN pip install --no-cache-dir --no-deps --target /wheels \
      nvidia-cublas==13.1.0.3 nvidia-cuda-cccl==13.0.85 nvidia-cuda-crt==13.0.88 \
      nvidia-cuda-nvcc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-nccl-cu13==2.28.9 \
      nvidia-nvvm==13.0.88 \
 && mv /wheels/nvidia/cu13 /usr/local/cuda \
 && cp -r /wheels/nvidia/nccl/include /wheels/nvidia/nccl/lib /usr/local/cuda \
 && ln -s lib /usr/local/cuda/lib64 \
 && ln -s libcudart.so.13 /usr/local/cuda/lib/libcudart.so
ENV PATH=/usr/local/cuda/bin:$PATH

FROM tools-$VARIANT AS build
COPY . .
RUN scripts/package /dist

FROM debian:12-slim AS base-cpu

# The NVIDIA Container Toolkit brings the host's driver.
FROM base-cpu AS base-cuda
COPY --from=tools-cuda /usr/local/cuda/lib/libcublasLt.so.13 /usr/local/cuda/lib/libnccl.so.2 \
     /usr/local/lib/
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility OPCHAIN_GPUS=all

FROM base-$VARIANT
# The user comes first, so that the package keeps this number.
RUN --mount=from=build,source=/dist,target=/dist \
    useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin opchain \
 && apt-get update \
 && apt-get install -y --no-install-recommends /dist/opchain_*.deb \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o opchain -g opchain /run/opchain /var/lib/opchain
ENV OPCHAIN_CONFIG=/etc/opchain/opchaind.yaml \
    OPCHAIN_WORKERS=unix:/run/opchain/worker.sock \
    XDG_CACHE_HOME=/tmp
# A number, so that Kubernetes can tell that it isn't root.
USER 10001:10001
EXPOSE 7470 7471
# If `listen` leaves the socket out, all that can be seen without a token is that the port is open.
HEALTHCHECK --interval=10s --timeout=15s --start-period=30s \
  CMD if [ -S /run/opchain/worker.sock ]; then opchainctl status --check; \
      else bash -c ': </dev/tcp/127.0.0.1/7470'; fi || exit 1
ENTRYPOINT ["opchaind"]
