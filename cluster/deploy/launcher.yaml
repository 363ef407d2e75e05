# For Ray's cluster launcher, on AWS: `ray up cluster/deploy/launcher.yaml`. See docs/deploying.md.
cluster_name: agentruntime
max_workers: 10
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/agentruntime-app:1
  container_name: agentruntime

# Lines of NAME=VALUE, for a shell: RAY_AUTH_TOKEN, the AGENT_RUNTIME_... settings, and what the app needs.
file_mounts:
  /etc/agentruntime.env: ./agentruntime.env

head_node_type: head
available_node_types:
  head:
    node_config: {InstanceType: m7i.xlarge}
    resources: {CPU: 0}
  worker:
    node_config: {InstanceType: m7i.xlarge}
    resources: {}
    min_workers: 2
    max_workers: 10

# The image has all but the launcher's own dependency.
setup_commands: []
head_setup_commands:
  - pip install --user boto3

head_start_ray_commands:
  - ray stop
  - >-
    set -a; . /etc/agentruntime.env;
    ray start --head --port=6379 --num-cpus=0 --metrics-export-port=8080 --autoscaling-config=~/ray_bootstrap_config.yaml
  - >-
    set -a; . /etc/agentruntime.env;
    nohup flock -n ~/serve.lock sh -c 'while true; do agentruntime serve --ray-address=auto; sleep 2; done' >> ~/serve.log 2>&1 &

worker_start_ray_commands:
  - ray stop
  - set -a; . /etc/agentruntime.env; ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
