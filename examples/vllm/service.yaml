apiVersion: v1
kind: Service
metadata:
  name: support
spec:
  selector: {app: support}
  ports:
    - {name: http, port: 8000, targetPort: http}
