# Three replicas and two workers, with PostgreSQL and Temporal's dev server. docs/operations/deploy.md has the steps.
# LOOPBOT_DIR holds tokens.env, worker.env, database-password, ssh/, and config/ with both configs and manifests/.
name: loopbot-replicas

x-loopbot: &loopbot
  image: loopbot
  pull_policy: never
  restart: unless-stopped
  # An approved command is left to finish, which may take 10 minutes.
  stop_grace_period: 11m
  volumes:
    - ${LOOPBOT_DIR:-/srv/loopbot}/config:/etc/loopbot:ro
    - ${LOOPBOT_DIR:-/srv/loopbot}/ssh:/var/lib/loopbot/.ssh:ro
  read_only: true
  tmpfs:
    - /tmp:exec,mode=1777
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  replica:
    <<: *loopbot
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    scale: 3
    env_file: ${LOOPBOT_DIR:-/srv/loopbot}/tokens.env
    environment:
      PGPASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    networks: [store, queues]
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *loopbot
    command: [--config, /etc/loopbot/worker.toml, worker, --queue, fleet]
    scale: 2
    env_file: ${LOOPBOT_DIR:-/srv/loopbot}/worker.env
    networks: [queues]
    depends_on: [temporal]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: loopbot
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    volumes: [database:/var/lib/postgresql/data]
    networks: [store]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, loopbot]
      interval: 2s

  # It asks for no key, so no port is published.
  temporal:
    image: temporalio/temporal:1.7.0
    restart: unless-stopped
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    volumes: [temporal:/home/temporal]
    networks: [queues]

networks:
  store: { internal: true }
  queues:

secrets:
  database-password:
    file: ${LOOPBOT_DIR:-/srv/loopbot}/database-password

volumes:
  database:
  temporal:
