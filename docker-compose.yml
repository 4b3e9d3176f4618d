# A simulated cell with its workers and its policy server. See docs/stack.md.
name: vital

x-container: &container
  init: true
  restart: unless-stopped
  user: "10001:10001"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-image: &image
  image: ${VITAL_IMAGE:-vital-robotics}
  pull_policy: never # It is built here, by `secret`. An image of that name in a registry would be a stranger's.

x-environment: &environment
  VITAL_BIND: 0.0.0.0
  VITAL_HOST: trainer
  VITAL_BUS_HOST: bus
  VITAL_POLICY_HOST: policy
  VITAL_RECORDER_HOST: recorder
  VITAL_REDIS_HOST: redis
  VITAL_ROBOT_HOST: robot
  VITAL_RUNNER_HOST: runner
  VITAL_CELL_SPEED: ${VITAL_CELL_SPEED:-}
  VITAL_WORKERS: ${VITAL_WORKERS:-}

x-service: &service
  <<: [*container, *image]
  dns_search: [.] # or the name of a stopped service could lead to a machine of the lab, and the secret with it
  environment: *environment
  volumes: ["secret:/secret:ro"]
  depends_on:
    secret: {condition: service_completed_successfully}

x-with-workspace: &with-workspace
  <<: *service
  volumes: ["secret:/secret:ro", "data:/data"]

services:
  # Makes the secret at first start, derives Redis's password from it, and exits.
  secret:
    <<: [*container, *image]
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command: [python, -m, vital_cli.prepare, /redis]
    environment: {<<: *environment, VITAL_HEALTH_FILE: ""}
    volumes: ["secret:/secret", "redis:/redis"]
    network_mode: none
    restart: "no"
    healthcheck: {disable: true}

  redis:
    <<: *container
    image: redis:7
    command: [redis-server, /redis/redis.conf]
    volumes: ["redis:/redis:ro"]
    tmpfs: [/data] # or the image would leave a nameless volume behind at every start
    depends_on:
      secret: {condition: service_completed_successfully}
    healthcheck:
      test: REDISCLI_AUTH=$$(sed -n 's/^requirepass //p' /redis/redis.conf) redis-cli -p 7459 ping | grep -qx PONG
      interval: 5s
      timeout: 5s
      start_period: 60s
      retries: 2

  bus:
    <<: *service
    command: [python, -m, vital_bus]
    ports: ["${VITAL_PUBLISH:-127.0.0.1}:7455-7458:7455-7458"]

  robot:
    <<: *service
    command: [python, -m, vital_robot]
    ports: ["${VITAL_PUBLISH:-127.0.0.1}:7452:7452"]

  runner:
    <<: *service
    command: [python, -m, vital_runner]
    ports: ["${VITAL_PUBLISH:-127.0.0.1}:7453:7453"]

  recorder:
    <<: *with-workspace
    command: [python, -m, vital_recorder]
    ports: ["${VITAL_PUBLISH:-127.0.0.1}:7454:7454"]

  policy:
    <<: *with-workspace
    command: [python, -m, vital_policy]
    ports: ["${VITAL_PUBLISH:-127.0.0.1}:7450:7450"]

  trainer:
    <<: *with-workspace
    command: [python, -m, vital_trainer]
    ports: ["${VITAL_PUBLISH:-127.0.0.1}:7451:7451"]
    shm_size: 512m # for Ray's object store

  augment:
    <<: *service
    command: [python, -m, vital_workers, augment]
    shm_size: 512m

  validate:
    <<: *service
    command: [python, -m, vital_workers, validate]
    shm_size: 512m

volumes:
  data: # the workspace
  secret:
  redis: # its configuration alone: the trainer fills Redis again from the workspace
