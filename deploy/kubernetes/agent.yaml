# An agent with Blackreel as its native sidecar (Kubernetes 1.29 or later).
# It is a StatefulSet so that a replacement pod mounts the same spool volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  serviceName: agent
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7413"
    spec:
      # The agent stops first. Then open streams have a 20-second timeout, and the spool drains.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: blackreel
          image: blackreel
          restartPolicy: Always
          args: [serve, --no-dashboard]
          env:
            - name: BLACKREEL_CLICKHOUSE
              valueFrom:
                secretKeyRef: {name: blackreel, key: clickhouse}
            # Less than the volume size, since the volume also stores the batch that is being sent.
            - name: BLACKREEL_SPOOL_MIB
              value: "8192"
          ports:
            - {name: health, containerPort: 7413}
          # The agent starts when this probe succeeds, which does not require ClickHouse.
          startupProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          # No CPU limit: throttling the proxy would delay the agent's streams.
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spool, mountPath: /data}
      containers:
        - name: agent
          image: your-agent
          env:
            - {name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:7411/anthropic"}
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:7411/openai/v1"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
