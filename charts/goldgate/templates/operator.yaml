{{- $sqlite := not .Values.database.urlSecret.name }}
{{- if and $sqlite (gt (int .Values.replicas) 1) }}
{{- fail "SQLite has room for one operator: for more replicas, set database.urlSecret.name to a Secret with a PostgreSQL URL" }}
{{- end }}
{{- $values := .Values.operator }}
{{- $selector := include "goldgate.selector" (list . "operator") }}
{{- $settings := include "goldgate.settings" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "goldgate.namespaced" (list . "-settings") | nindent 2 }}
data:
  settings.yaml: |
    {{- $settings | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "goldgate.namespaced" (list . "") | nindent 2 }}
    app.kubernetes.io/component: operator
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "goldgate.namespaced" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # Two operators must never share a SQLite file, nor two versions a database that one has migrated.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) $values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/settings" (sha256sum $settings)) $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "goldgate.pod" (list . $values) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "goldgate.image" (list . .Values.image) }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --listen=0.0.0.0:8080
            - --advertise-url=http://{{ .Release.Name }}.{{ .Release.Namespace }}.svc:8080
            - --settings=/etc/goldgate/settings.yaml
            - --output=json
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: XDG_CACHE_HOME, value: /tmp/cache}
            {{- if $sqlite }}
            - {name: GOLDGATE_DATABASE_URL, value: "sqlite:////data/goldgate.db"}
            {{- else }}
            - name: GOLDGATE_DATABASE_URL
              valueFrom: {secretKeyRef: {{ toJson .Values.database.urlSecret }}}
            {{- end }}
            {{- if and (eq .Values.ray.mode "existing") .Values.ray.existing.tokenSecret.name }}
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {{ toJson .Values.ray.existing.tokenSecret }}}
            {{- end }}
            {{- with $values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            # Migrations run first.
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- include "goldgate.restricted" . | nindent 12 }}
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/goldgate, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $sqlite }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- with $values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name }}-settings}}
        - {name: tmp, emptyDir: {}}
        {{- if $sqlite }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.database.volume.existingClaim | default .Release.Name | quote }}
        {{- end }}
        {{- with $values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if and $sqlite (not .Values.database.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "goldgate.namespaced" (list . "") | nindent 2 }}
  annotations:
    {{- include "goldgate.keep" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.database.volume.size | quote }}}
  {{- with .Values.database.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "goldgate.namespaced" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
