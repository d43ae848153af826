apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: mlpserve
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - { name: mlpserve, version: "1", autoSelect: true }
  protocolVersions: [v1, v2]
  containers:
    - name: kserve-container
      image: localhost/mlpserve # a placeholder: name your own registry's image
      args: [serve, --models=/mnt/models, --http-port=8080, --grpc-port=9000, --drain=10]
      env:
        - { name: ORT_DISABLE_TELEMETRY, value: "1" }
        - name: MLPSERVE_API_KEYS
          valueFrom:
            secretKeyRef: { name: mlpserve, key: api-keys }
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
        initialDelaySeconds: 60
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: { cpu: "1", memory: 512Mi }
        limits: { cpu: "2", memory: 2Gi }
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
