apiVersion: v1
kind: Service
metadata:
  name: mlpserve
spec:
  ports:
    - { name: http, port: 8000, targetPort: http, appProtocol: http }
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
---
# A Service balances connections, and a gRPC channel keeps one. This name lists every pod, for
# clients that balance each call themselves.
apiVersion: v1
kind: Service
metadata:
  name: mlpserve-pods
spec:
  clusterIP: None
  ports:
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
