# A scheduler, two workers and a job on one machine. No port is published. See README.md beside this file.
name: daskclust

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  user: ${DASKCLUST_USER:-1000:1000} # the owner of the two folders below
  volumes:
    - type: bind
      source: ${DASKCLUST_CERTS:-~/.config/daskclust/certs}
      target: /certs
      read_only: true
      bind: { create_host_path: false }
    - type: bind
      source: ${DASKCLUST_DATA:-~/daskclust-data}
      target: /data
      bind: { create_host_path: false }
  environment: &storage # passed on where they are set, for s3:// URLs
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_ENDPOINT_URL:
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  scheduler:
    <<: *node
    command: [scheduler.sh, scheduler]

  worker:
    <<: *node
    command: [worker.sh, "tls://scheduler:8786", --nthreads, "2", --memory-limit, 2GiB]
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      replicas: 2

  job:
    <<: *node
    entrypoint: [job.sh, "tls://scheduler:8786"]
    command: [fit, points.parquet, -k, "3", -o, result]
    environment:
      <<: *storage
      # The workers must see the temporary files: the parsed copy of a CSV file, and spilled rows.
      DASK_DASKCLUST__TEMP_DIR: /data
    depends_on: [worker]
