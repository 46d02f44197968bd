# LOOPBOT_DIR holds tokens.env, and config/ with loopbot.toml and manifests/. docs/operations/deploy.md has the steps.
name: loopbot
services:
  loopbot:
    image: loopbot
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    # An approved command is left to finish, which may take 10 minutes.
    stop_grace_period: 11m
    env_file: ${LOOPBOT_DIR:-/srv/loopbot}/tokens.env
    volumes:
      - type: bind
        source: ${LOOPBOT_DIR:-/srv/loopbot}/config
        target: /etc/loopbot
        read_only: true
      - state:/var/lib/loopbot
    # With `listen = "0.0.0.0:8080"` under `[http]`:
    # ports: ["127.0.0.1:8080:8080"]
    read_only: true
    tmpfs:
      - /tmp:exec,mode=1777
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  state:
