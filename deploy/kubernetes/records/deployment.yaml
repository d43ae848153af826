apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlpserve
spec:
  template:
    spec:
      securityContext:
        fsGroup: 10001 # a new volume belongs to root
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: server
          env:
            - { name: MLPSERVE_RECORDS, value: /records }
          volumeMounts:
            - { name: records, mountPath: /records }
      volumes:
        - name: records
          persistentVolumeClaim: { claimName: mlpserve-records }
