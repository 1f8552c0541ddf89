apiVersion: apps/v1
kind: Deployment
metadata:
  name: support
  annotations:
    # The rollout "support" may change this Deployment, under the policy "production".
    rollout.goldgate.dev/support: production
spec:
  replicas: 2
  # Past this, goldgate rolls back. Leave time to download and load the base model.
  progressDeadlineSeconds: 1800
  strategy:
    # The old pods serve until a new one is ready, which takes one spare GPU.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: support}
  template:
    metadata:
      labels: {app: support}
    spec:
      automountServiceAccountToken: false
      initContainers:
        # Git declares no `env` entry for ADAPTER: goldgate owns that, and it overrides envFrom.
        # A promoted value carries the digest that was evaluated, and fetch fails on other bytes.
        - name: fetch
          image: goldgate:0.1.0
          command: [goldgate, fetch, $(ADAPTER), /adapters/support]
          envFrom:
            - configMapRef: {name: support-initial}
          env:
            - {name: HF_HOME, value: /tmp/huggingface}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hf-token, key: HF_TOKEN}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: adapters, mountPath: /adapters}
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.35.0
          args:
            - Qwen/Qwen2.5-7B-Instruct
            - --revision=a09a35458c702b33eeacc393d103063234e8bc28
            - --enable-lora
            - --max-lora-rank=64
            - --lora-modules=support=/adapters/support
            # These can change an answer, so the rollout and the policy repeat them.
            - --enable-auto-tool-choice
            - --tool-call-parser=hermes
            - --max-model-len=8192
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hf-token, key: HF_TOKEN}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: http}
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "4", memory: 24Gi}
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: adapters, mountPath: /adapters, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      volumes:
        - name: adapters
          emptyDir: {}
        - name: scratch
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
