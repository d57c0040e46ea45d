# Wakeline on one machine, against the cluster in your kubeconfig, with NATS and Jaeger.
#
#   export NATS_PASSWORD=p$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build
#
# The web page is at http://127.0.0.1:8080 and Jaeger at http://127.0.0.1:16686.
# The kubeconfig must hold its own credentials (kubectl config view --flatten), since the image
# has no exec plugins. NATS_STORE_LIMIT is the most that NATS may store.
services:
  nats:
    image: nats:2.11-alpine
    command: [--config=/nats.conf, --store_dir=/data, --user=wakeline, "--pass=${NATS_PASSWORD:?set NATS_PASSWORD}"]
    environment:
      NATS_STORE_LIMIT: ${NATS_STORE_LIMIT:-18GB}
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["log:/data", "./compose-nats.conf:/nats.conf:ro"]
    restart: unless-stopped
  jaeger:
    image: jaegertracing/all-in-one:1.74.0
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4318:4318"]
    restart: unless-stopped
  wakeline:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [up, --kubeconfig=/kubeconfig, "--listen=127.0.0.1:8080"]
    # So that it reaches a local cluster, such as kind's, at the address in the kubeconfig.
    network_mode: host
    environment:
      WAKELINE_LOG: nats://127.0.0.1:4222
      WAKELINE_NATS_USER: wakeline
      WAKELINE_NATS_PASSWORD: ${NATS_PASSWORD}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://127.0.0.1:4318
      TMPDIR: /data
    volumes: ["data:/data", "${KUBECONFIG:-~/.kube/config}:/kubeconfig:ro"]
    read_only: true
    depends_on: [nats]
    restart: unless-stopped
volumes:
  log:
  data:
