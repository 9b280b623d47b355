# docs/deploy.md says how to run this.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --no-track --path crates/reprise-cli --root /installed

FROM debian:bookworm-slim
# Downloads from the hub trust the system's certificates.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/reprise reprise
COPY --from=build /installed/bin/reprise /usr/local/bin/reprise

USER 10001:10001
ENV REPRISE_HOME=/var/lib/reprise/reprise HF_HOME=/var/lib/reprise/huggingface
WORKDIR /var/lib/reprise
VOLUME /var/lib/reprise
EXPOSE 8080
# With no shell between them, the server gets SIGTERM and drains.
ENTRYPOINT ["reprise"]
CMD ["serve", "--host", "0.0.0.0"]
