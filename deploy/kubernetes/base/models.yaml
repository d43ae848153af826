# The models folder. Servers on many nodes read it while a training job writes to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlpserve-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 5Gi }
