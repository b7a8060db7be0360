# Blackreel and a ClickHouse server on one machine. See docs/deploy.md.
name: blackreel

services:
  blackreel:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command: [serve]
    environment:
      BLACKREEL_CLICKHOUSE: http://blackreel:${CLICKHOUSE_PASSWORD:?see docs/deploy.md}@clickhouse:8123
      BLACKREEL_TOKEN: ${BLACKREEL_TOKEN:?see docs/deploy.md}
      BLACKREEL_LISTEN: 0.0.0.0:7411
      BLACKREEL_UI_LISTEN: 0.0.0.0:7412
    ports:
      - 127.0.0.1:7411:7411
      - 127.0.0.1:7412:7412
      - 127.0.0.1:7413:7413
    volumes:
      - spool:/data
    # Also sets the shutdown order, so that the spool drains before ClickHouse stops.
    depends_on: [clickhouse]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 1g
    # Covers the 20-second shutdown timeout for open streams, plus draining the spool.
    stop_grace_period: 45s
    restart: unless-stopped
    logging:
      driver: local

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment:
      CLICKHOUSE_USER: blackreel
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?see docs/deploy.md}
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./bounded-logs.xml:/etc/clickhouse-server/config.d/bounded-logs.xml:ro
    ulimits:
      nofile: 262144
    mem_limit: 4g
    restart: unless-stopped
    logging:
      driver: local

volumes:
  spool:
  clickhouse:
