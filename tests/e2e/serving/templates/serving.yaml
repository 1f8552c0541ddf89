apiVersion: v1
kind: ConfigMap
metadata:
  name: support-initial
data:
  ADAPTER: http://weights.{{ .Release.Namespace }}.svc:8000/current
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: support-server
data:
  server.py: {{ .Files.Get "server.py" | toJson }}
---
apiVersion: v1
kind: Service
metadata:
  name: support
spec:
  selector: {app: support}
  ports: [{port: 8000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support
  annotations:
    rollout.goldgate.dev/support: "*"
spec:
  selector:
    matchLabels: {app: support}
  template:
    metadata:
      labels: {app: support}
    spec:
      terminationGracePeriodSeconds: 1
      initContainers:
        - name: fetch
          image: {{ .Values.operatorImage }}
          imagePullPolicy: IfNotPresent
          command: [goldgate, fetch, $(ADAPTER), /serving/adapter]
          envFrom: [{configMapRef: {name: support-initial}}]
          env: [{name: REVISION, value: "{{ .Release.Revision }}"}]
          volumeMounts: [{name: serving, mountPath: /serving}]
      containers:
        - name: server
          image: {{ .Values.runnerImage }}
          imagePullPolicy: IfNotPresent
          command: [python, /code/server.py, /weights/base, /serving/adapter]
          # Where the replay finds the same base.
          env: [{name: BASE_MODEL, value: "http://weights.{{ .Release.Namespace }}.svc:8000/base"}]
          readinessProbe:
            httpGet: {path: /v1/models, port: 8000}
            periodSeconds: 1
            timeoutSeconds: 10
          volumeMounts:
            - {name: code, mountPath: /code}
            - {name: base, mountPath: /weights/base}
            - {name: serving, mountPath: /serving}
      volumes:
        - {name: code, configMap: {name: support-server}}
        - {name: base, configMap: {name: weights-base}}
        - {name: serving, emptyDir: {}}
