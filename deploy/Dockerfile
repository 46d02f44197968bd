# From the repository's root: docker build -f deploy/Dockerfile -t loopbot .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked -p loopbot --features sentry,otlp,temporal

FROM debian:bookworm-slim
# ssh needs its user to have a name and a home. tini reaps what steps leave behind, and passes SIGTERM to loopbot alone.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git openssh-client procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/loopbot --shell /bin/sh loopbot \
    && install -d -m 700 -o loopbot -g loopbot /var/lib/loopbot \
    && install -d /etc/loopbot/manifests
COPY --from=build /src/target/dist/loopbot /usr/bin/loopbot
COPY crates/chart/LICENSE-DEJAVU /usr/share/doc/loopbot/
COPY deploy/debian/loopbot.toml /etc/loopbot/loopbot.toml
ENV LOOPBOT_CONFIG=/etc/loopbot/loopbot.toml
USER 10001:10001
WORKDIR /var/lib/loopbot
VOLUME /var/lib/loopbot
ENTRYPOINT ["tini", "--", "loopbot"]
CMD ["serve"]
