# One stateless dashboard for the recordings of all sidecars.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blackreel
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: blackreel}
  template:
    metadata:
      labels: {app.kubernetes.io/name: blackreel}
    spec:
      automountServiceAccountToken: false
      # Otherwise Kubernetes injects BLACKREEL_* variables for the Service below.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: blackreel
          image: blackreel
          args: [serve, --dashboard-only]
          env:
            - name: BLACKREEL_UI_LISTEN
              value: 0.0.0.0:7412
            - name: BLACKREEL_CLICKHOUSE
              valueFrom:
                secretKeyRef: {name: blackreel, key: clickhouse}
            - name: BLACKREEL_TOKEN
              valueFrom:
                secretKeyRef: {name: blackreel, key: token}
          ports:
            - {name: http, containerPort: 7412}
            - {name: health, containerPort: 7413}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: blackreel
spec:
  selector: {app.kubernetes.io/name: blackreel}
  ports:
    - {name: http, port: 7412, targetPort: http}
