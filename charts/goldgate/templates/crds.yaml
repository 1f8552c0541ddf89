{{- /* Not in crds/, whose files Helm never upgrades. */}}
{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "goldgate.labels" $ | fromYaml) }}
{{- $_ := set $crd.metadata "annotations" (include "goldgate.keep" $ | fromYaml) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
