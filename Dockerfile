# The worker and the admin tool. docs/deployment.md shows how to run them.
FROM debian:12-slim AS build
WORKDIR /src
# On its own, so that an edit to the source doesn't install the packages again.
COPY scripts/setup scripts/
RUN scripts/setup
COPY . .
RUN cmake --preset release -DOPCHAIN_BUILD_TESTS=OFF -DOPCHAIN_BUILD_EXTRAS=OFF \
 && cmake --build --preset release --parallel "$(nproc)" \
 && cmake --install build/release --prefix /staged --strip

FROM debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends libdnnl2 libgrpc++1.51 libhwy1 libmimalloc2.0 \
      libprotobuf32 libspdlog1.10 libsystemd0 libyaml-cpp0.7 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin opchain \
 && install -d -o opchain -g opchain /var/lib/opchain
COPY --from=build /staged/ /usr/local/
RUN ldconfig
# A number, so that Kubernetes can tell that it isn't root.
USER 10001:10001
EXPOSE 7470 7471
ENTRYPOINT ["opchaind"]
