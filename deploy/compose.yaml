# A scheduler and two workers on one host. MSVD_DATA is a folder with job.toml and its input:
#   MSVD_DATA=/srv/survey MSVD_USER="$(id -u):$(id -g)" docker compose -f deploy/compose.yaml run --rm job
name: msvd

x-msvd: &msvd
  image: msvd:0.1.0
  pull_policy: never
  user: ${MSVD_USER:-10001}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["${MSVD_DATA:?set it to the folder that holds job.toml}:/data"]
  working_dir: /data

services:
  scheduler:
    <<: *msvd
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    mem_limit: 2g
    restart: unless-stopped

  worker:
    <<: *msvd
    command: dask worker tcp://scheduler:8786 --nthreads 2 --memory-limit 4GB --no-dashboard
    depends_on: [scheduler]
    deploy: { replicas: 2 }
    mem_limit: 4g
    restart: unless-stopped

  job:
    <<: *msvd
    command: msvd run job.toml --scheduler tcp://scheduler:8786
    depends_on: [worker]
    profiles: [job]

# Whoever reaches a Dask scheduler can run code on it, so no port is published and the network
# has no route out. Remove `internal` if the job reads from an object store.
networks:
  default: { internal: true }
