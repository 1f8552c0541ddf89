{{/* The operator's settings file: the user's, with what the other values decide. */}}
{{- define "goldgate.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- if hasKey $settings "namespaces" }}
{{- fail "set namespaces, not settings.namespaces: the operator's rights follow it" }}
{{- end }}
{{- range $key := list "address" "kubeRay" }}
{{- if dig "profiles" "default" $key "" $settings }}
{{- fail (printf "ray.mode decides where the profile default runs: set that, or put %s in another profile" $key) }}
{{- end }}
{{- end }}
{{- $own := dict "profiles" (dict "default" (include "goldgate.defaultProfile" . | fromYaml)) }}
{{- with .Values.namespaces }}
{{- $_ := set $own "namespaces" . }}
{{- end }}
{{- mergeOverwrite $settings $own | toYaml }}
{{- end }}

{{- define "goldgate.defaultProfile" -}}
{{- $ray := .Values.ray }}
{{- if $ray.podIdentity }}
podIdentity: true
{{- end }}
{{- if eq $ray.mode "builtin" }}
address: http://{{ .Release.Name }}-ray.{{ .Release.Namespace }}.svc:8265
{{- /* The operator draws the token, as a random value here would differ in every Argo CD sync. */}}
tokenSecret: {{ .Release.Name }}-ray
{{- else if eq $ray.mode "existing" }}
address: {{ required "ray.mode existing needs ray.existing.address" $ray.existing.address | quote }}
{{- else }}
kubeRay:
  gpuResource: {{ include "goldgate.gpuResource" . | quote }}
  {{- with $ray.kuberay.serviceAccount }}
  serviceAccount: {{ quote . }}
  {{- end }}
  {{- with $ray.kuberay.queue }}
  queue: {{ quote . }}
  {{- end }}
  cluster:
    # KubeRay picks its probes by this, and needs it for token authentication.
    rayVersion: 2.61.0
    authOptions: {mode: token}
    {{- if $ray.kuberay.autoscaling }}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      securityContext:
        {{- include "goldgate.restricted" . | nindent 8 }}
    {{- end }}
    headGroupSpec:
      {{- /* The head runs no trial, so it is kept off the GPU nodes and their claim. */}}
      {{- $head := omit $ray "nodeSelector" "tolerations" "affinity" "runtimeClassName" "resources" "cacheClaim" }}
      {{- $_ := set $head "resources" $ray.kuberay.headResources }}
      {{- include "goldgate.kuberayGroup" (list . $head $ray.kuberay.autoscaling) | nindent 6 }}
    workerGroupSpecs:
      - groupName: replay
        {{- include "goldgate.kuberayGroup" (list . $ray false) | nindent 8 }}
{{- end }}
{{- end }}

{{/* Takes (list $ VALUES NEEDS_THE_API_SERVER). */}}
{{- define "goldgate.kuberayGroup" -}}
{{- $root := first . }}
{{- $values := index . 1 -}}
# Detecting TPUs asks Google's metadata service. KubeRay hands this to a shell.
rayStartParams: {resources: "'{\"TPU\": 0}'"}
template:
  metadata:
    labels: {{ toJson $values.podLabels }}
    annotations: {{ toJson $values.podAnnotations }}
  spec:
    automountServiceAccountToken: {{ last . }}
    {{- include "goldgate.pod" (list $root $values) | nindent 4 }}
    containers:
      - name: ray
        image: {{ include "goldgate.image" (list $root $values.image) }}
        imagePullPolicy: {{ $root.Values.image.pullPolicy }}
        resources: {{ toJson $values.resources }}
        securityContext:
          {{- include "goldgate.restricted" . | nindent 10 }}
        env:
          - {name: HOME, value: /home/goldgate}
          - {name: XDG_CACHE_HOME, value: /cache}
          - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
          # Ray sends one report even with usage statistics off. It goes to Ray itself.
          - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:8265/discarded"}
          - {name: RAY_PROMETHEUS_HOST, value: "http://127.0.0.1:8265/discarded"}
          - {name: RAY_GRAFANA_HOST, value: DISABLED}
          {{- with $values.env }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
        envFrom: {{ toJson $values.envFrom }}
        volumeMounts:
          {{- include "goldgate.rayMounts" $root | nindent 10 }}
    volumes:
      {{- include "goldgate.rayVolumes" $values | nindent 6 }}
{{- end }}
