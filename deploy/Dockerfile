# From the repository's root: docker build -f deploy/Dockerfile -t blackreel .

FROM rust:1.100-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo build --locked --profile dist && mkdir /data

# The image has no embedded ClickHouse and no tool to download it, so --clickhouse is required.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/share/zoneinfo /usr/share/zoneinfo
COPY --from=build /build/target/dist/blackreel /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV BLACKREEL_DATA_DIR=/data
ENV BLACKREEL_HEALTH_LISTEN=0.0.0.0:7413
ENV BLACKREEL_LOG_FORMAT=json
VOLUME /data
EXPOSE 7411 7412 7413
ENTRYPOINT ["blackreel"]
CMD ["serve"]
