# MQTT_PASSWORD=choose-one docker compose -f docker/compose.yaml up --build
name: streamguard

x-client: &client
  build: { context: .., dockerfile: docker/Dockerfile }
  restart: unless-stopped
  init: true
  secrets: [mqtt_password]
  environment:
    STREAMGUARD_MQTT_USERNAME: streamguard
    STREAMGUARD_MQTT_PASSWORD_FILE: /run/secrets/mqtt_password

services:
  broker:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    command: [sh, /mosquitto/config/start-broker.sh]
    secrets: [mqtt_password]
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ./start-broker.sh:/mosquitto/config/start-broker.sh:ro
      - broker:/mosquitto/data

  guard:
    <<: *client
    depends_on: [broker]
    command: [streamguard, run, /data/store, --broker, "mqtt://broker:1883", --spec, /app/spec.toml, --metrics-port, "9464"]
    stop_grace_period: 30s
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/health')"]
      interval: 5s
      start_period: 60s

  feed:
    <<: *client
    depends_on: { guard: { condition: service_healthy } }
    command: [python, /app/feed.py, "mqtt://broker:1883"]

  retrainer:
    <<: *client
    depends_on: { guard: { condition: service_healthy } }
    command: [python, /app/retrainer.py, /data/store]
    secrets: []
    volumes: ["store:/data"]

secrets:
  mqtt_password: { environment: MQTT_PASSWORD }

volumes:
  broker:
  store:
