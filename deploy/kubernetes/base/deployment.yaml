apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlpserve
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  minReadySeconds: 5
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      terminationGracePeriodSeconds: 45 # the drain, then up to 30 s for accepted requests
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add variables named MLPSERVE_*
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: mlpserve }
      containers:
        - name: server
          image: localhost/mlpserve # a placeholder: name your own registry's image
          env:
            - { name: ORT_DISABLE_TELEMETRY, value: "1" }
            # Serving goes on while the pod's removal reaches every node.
            - { name: MLPSERVE_DRAIN, value: "10" }
            # A placeholder: list the models without which a pod must take no traffic.
            - { name: MLPSERVE_REQUIRE, value: wind }
            - { name: MLPSERVE_METRICS_PORT, value: "8002" }
            - name: MLPSERVE_API_KEYS
              valueFrom:
                secretKeyRef: { name: mlpserve, key: api-keys }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          startupProbe:
            httpGet: { path: /health/live, port: metrics }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /health/ready, port: metrics }
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /health/live, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # One worker uses about one core. A CPU limit would only add pauses.
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: mlpserve-models, readOnly: true }
        - name: tmp
          emptyDir: {}
