{{- if .Values.networkPolicy.enabled }}
{{- $operator := dict "matchLabels" (include "goldgate.selector" (list . "operator") | fromYaml) | toJson }}
{{- $ray := dict "matchLabels" (include "goldgate.selector" (list . "ray") | fromYaml) | toJson }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "goldgate.namespaced" (list . "") | nindent 2 }}
spec:
  podSelector: {{ $operator }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      {{- with .Values.networkPolicy.operatorFrom }}
      from:
        - podSelector: {{ $ray }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if eq .Values.ray.mode "builtin" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "goldgate.namespaced" (list . "-ray") | nindent 2 }}
spec:
  podSelector: {{ $ray }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.rayEgress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 8265, protocol: TCP}]
      from:
        - podSelector: {{ $operator }}
  {{- with .Values.networkPolicy.rayEgress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 8080, protocol: TCP}]
      to:
        - podSelector: {{ $operator }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
