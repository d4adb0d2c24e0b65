# Three workers on one host, and the training example as their client. docs/deployment.md shows how
# to make the image and the credentials.
name: opchain

services:
  # Compose's DNS gives every replica's address for this name, which their certificate has too.
  opchain:
    image: opchain
    pull_policy: never
    environment:
      OPCHAIN_LISTEN: 0.0.0.0:7470,unix:/run/opchain/worker.sock
      OPCHAIN_CREDENTIALS: /etc/opchain/credentials
      OPCHAIN_MUTUAL_TLS: "true"
    volumes:
      - /srv/opchain/nodes/opchain:/etc/opchain/credentials:ro
    read_only: true
    tmpfs:
      - /run/opchain:uid=10001,gid=10001
      - /tmp:mode=1777
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped
    # Keep this above shutdown_grace.
    stop_grace_period: 30s
    deploy:
      replicas: 3
      resources:
        # A worker sizes its threads and its memory limit from these.
        limits: { cpus: "2", memory: 4g }

  train:
    image: opchain
    pull_policy: never
    profiles: [example]
    depends_on:
      opchain: { condition: service_healthy }
    entrypoint: [/usr/lib/opchain/examples/train, --workers, "all:opchain"]
    environment:
      OPCHAIN_CREDENTIALS: /etc/opchain/credentials
    volumes:
      - /srv/opchain/users/client:/etc/opchain/credentials:ro
      - /usr/share/datasets/fashion-mnist:/usr/share/datasets/fashion-mnist:ro
    healthcheck: { disable: true }
