# A Ray head, two workers and an S3 server, with the bucket "graphs". See docs/clusters.md.
name: subgcon

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key for the S3 server}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the S3 server}

x-ray: &ray
  image: subgcon:cpu
  init: true
  shm_size: 2gb
  environment:
    <<: *credentials
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to the output of openssl rand -hex 32}
  configs:
    - source: no-cloud-probe
      target: /home/subgcon/ray_bootstrap_config.yaml

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -s3 -s3.port=8333
    environment: *credentials
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["objects:/data"]
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://s3:8333/status"]
      interval: 2s
      retries: 30

  bucket:
    <<: *ray
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    command: ["python", "-c", "import s3fs; s3fs.S3FileSystem().makedirs('graphs', exist_ok=True)"]
    depends_on:
      s3: {condition: service_healthy}

  head:
    <<: *ray
    pull_policy: never
    command: ray start --block --head --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    depends_on:
      bucket: {condition: service_completed_successfully}

  worker:
    <<: *ray
    pull_policy: never
    command: ray start --block --address=head:6379 --num-cpus=2
    restart: on-failure
    deploy: {replicas: 2}
    depends_on: [head]

configs:
  # Without this file, Ray asks cloud metadata addresses when it starts.
  no-cloud-probe:
    content: "{}"

volumes:
  objects:
