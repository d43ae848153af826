# Every pod writes here, so that an actual value finds its prediction whichever pod made it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlpserve-records
  labels: { app.kubernetes.io/name: mlpserve }
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 12Gi } # MLPSERVE_RECORDS_MB keeps 10 GiB by default
