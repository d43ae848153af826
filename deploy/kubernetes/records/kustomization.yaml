# Turns recording on, for either `base` or `gpu`. List this folder under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [claim.yaml]
patches:
  - path: deployment.yaml
