# The storage is a models folder, and the service has the name of a model in it: wind/1/model.onnx.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: wind
spec:
  predictor:
    terminationGracePeriodSeconds: 45 # the drain, then up to 30 s for accepted requests
    model:
      modelFormat: { name: mlpserve }
      runtime: mlpserve
      protocolVersion: v2
      storageUri: pvc://mlpserve-models/
