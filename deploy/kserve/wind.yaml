# The storage is a models folder, and the service has the name of a model in it: wind/1/model.onnx.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: wind
spec:
  predictor:
    # Knative makes this the grace period too: the drain, then up to 30 s for accepted requests.
    timeout: 45
    model:
      modelFormat: { name: mlpserve }
      runtime: mlpserve
      protocolVersion: v2
      env:
        - { name: MLPSERVE_REQUIRE, value: wind }
      storageUri: pvc://mlpserve-models/
