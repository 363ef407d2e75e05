# For the KubeRay operator, 1.7 or later. Postgres, the bucket and Redis are yours, and so are the Secrets:
# see docs/deploying.md. For each deploy, replace every `-v1` and the image's tag.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: agentruntime-v1
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
    secretName: agentruntime-ray
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 120
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      dashboard-host: 0.0.0.0
    template:
      spec:
        containers:
          - name: head
            image: agentruntime-app:1
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: metrics, containerPort: 8080}
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {memory: 4Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 20
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: agentruntime-app:1
              envFrom:
                - secretRef: {name: agentruntime-app}
              ports:
                - {name: metrics, containerPort: 8080}
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
    # Started only for tools that declare num_gpus.
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: agentruntime-app:1
              envFrom:
                - secretRef: {name: agentruntime-app}
              resources:
                requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agentruntime-api-v1
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: agentruntime-api, cluster: agentruntime-v1}
  template:
    metadata:
      labels: {app: agentruntime-api, cluster: agentruntime-v1}
    spec:
      # The pause before SIGTERM, the grace period, and time to leave.
      terminationGracePeriodSeconds: 150
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: api
          image: agentruntime-app:1
          # A node with no CPUs holds no actors, so replacing this pod disturbs no other API's work.
          command:
            - sh
            - -c
            - ray start --address=$AGENT_RUNTIME_RAY_ADDRESS --num-cpus=0 --metrics-export-port=8080 && exec agentruntime serve
          env:
            - {name: AGENT_RUNTIME_RAY_ADDRESS, value: "agentruntime-v1-head-svc:6379"}
            - {name: AGENT_RUNTIME_GRACE_SECONDS, value: "120"}
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: agentruntime-ray, key: auth_token}
          envFrom:
            - secretRef: {name: agentruntime-app}
            - secretRef: {name: agentruntime-api}
          ports:
            - {name: http, containerPort: 8088}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agentruntime-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: agentruntime-api}
---
apiVersion: v1
kind: Service
metadata:
  name: agentruntime
spec:
  selector: {app: agentruntime-api}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: agentruntime
spec:
  tls:
    - hosts: [agents.example.com]
      secretName: agentruntime-tls
  rules:
    - host: agents.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: agentruntime
                port: {name: http}
