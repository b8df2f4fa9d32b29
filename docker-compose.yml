# `docker compose up` is one container on SQLite, at port 8000.
# `docker compose up proxy` is the profile `replicas`, at port 8080: PostgreSQL, two servers, a proxy and a worker.
# `docker compose up on-dask` is the profile `dask`, at port 8001: a server, a Dask scheduler and two Dask workers.

x-confined: &confined
  init: true
  restart: unless-stopped
  stop_grace_period: 35s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-open: &open
  # The port is published on loopback only. Before publishing it wider, make a key and remove these two.
  BETAHAT_NO_AUTH: "true"
  BETAHAT_ALLOWED_HOSTS: localhost

x-on-postgresql: &on-postgresql
  BETAHAT_DATABASE_URL: postgresql://betahat@postgres/betahat
  PGPASSWORD: ${POSTGRES_PASSWORD:-betahat}
  BETAHAT_DATASET_STORAGE: /datasets

x-with-dask: &with-dask
  <<: *confined
  profiles: [dask]
  build:
    context: .
    args: {LOCK: dask}

services:
  betahat:
    <<: *confined
    build: .
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      <<: *open
      BETAHAT_EXAMPLES: /opt/betahat/examples
    volumes:
      - data:/data

  postgres:
    profiles: [replicas]
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: betahat
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-betahat}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [store]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=betahat]
      interval: 2s
      retries: 30

  replica:
    <<: *confined
    profiles: [replicas]
    build: .
    deploy:
      replicas: 2
    environment:
      <<: [*open, *on-postgresql]
      BETAHAT_EXAMPLES: /opt/betahat/examples
      BETAHAT_RUN_JOBS: "false"
    volumes:
      - datasets:/datasets
    networks: [default, store]
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *confined
    profiles: [replicas]
    build: .
    command: [worker]
    environment: *on-postgresql
    volumes:
      - datasets:/datasets
    networks: [store]
    healthcheck:
      disable: true  # The image's check asks a port, and a worker has none.
    depends_on:
      postgres: {condition: service_healthy}

  proxy:
    <<: *confined
    profiles: [replicas]
    image: nginx:1.28-alpine
    user: nginx
    entrypoint: [nginx, -e, stderr, -g, "daemon off;"]
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    depends_on: [replica, worker]

  on-dask:
    <<: *with-dask
    ports:
      - "127.0.0.1:8001:8000"
    environment:
      <<: *open
      BETAHAT_DASK_SCHEDULER: tcp://dask-scheduler:8786
      BETAHAT_DATASET_STORAGE: /datasets
    volumes:
      - dask-data:/data
      - dask-datasets:/datasets
    networks: [default, cluster]
    depends_on: [dask-scheduler, dask-worker]

  dask-scheduler:
    <<: *with-dask
    entrypoint: [dask, scheduler, --host, dask-scheduler, --no-dashboard]
    command: []
    networks: [cluster]
    healthcheck:
      disable: true

  dask-worker:
    <<: *with-dask
    deploy:
      replicas: 2
    entrypoint: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --no-dashboard]
    command: []
    volumes:
      - dask-datasets:/datasets:ro
    networks: [cluster]
    healthcheck:
      disable: true
    depends_on: [dask-scheduler]

networks:
  store:
    internal: true
  # Whoever reaches a Dask scheduler can run code on its workers.
  cluster:
    internal: true

volumes:
  data:
  postgres:
  datasets:
  dask-data:
  dask-datasets:
