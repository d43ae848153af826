apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlpserve
spec:
  strategy:
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 } # an extra pod would need a spare GPU
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: server
          env:
            - { name: MLPSERVE_DEVICE, value: cuda }
          resources:
            requests: { memory: 2Gi }
            limits: { memory: 4Gi, nvidia.com/gpu: 1 }
