# This image can run a coordinator, an agent or any other ssdrig command. Build it from the top of
# the repository:
#   docker build -f deploy/Dockerfile --build-arg SSDRIG_COMMIT=$(git rev-parse --short HEAD) -t ssdrig .
FROM rust:1.95-bookworm AS build
ARG SSDRIG_COMMIT
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/ssdrig

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates smartmontools \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 700 -o 7447 -g 7447 /var/lib/ssdrig
COPY --from=build /source/target/release/ssdrig /usr/bin/ssdrig
ENV SSDRIG_HOME=/var/lib/ssdrig
USER 7447:7447
EXPOSE 7447 7448
ENTRYPOINT ["ssdrig"]
