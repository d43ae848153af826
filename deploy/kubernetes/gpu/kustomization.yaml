apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: localhost/mlpserve, newName: localhost/mlpserve-gpu }
patches:
  - path: deployment.yaml
  - target: { kind: HorizontalPodAutoscaler }
    patch: '[{ "op": "replace", "path": "/spec/maxReplicas", "value": 4 }]'
