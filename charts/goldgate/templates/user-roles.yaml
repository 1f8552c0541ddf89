{{- $write := list "create" "update" "patch" "delete" }}
{{- $roles := dict
  "viewer" (dict "into" "view" "verbs" dict)
  "editor" (dict "into" "edit" "verbs" (dict
    "adapterrollouts" (concat $write (list "abort" "retry"))
    "evalsuites" $write))
  "approver" (dict "verbs" (dict
    "adapterrollouts" (list "patch" "approve" "abort" "retry" "rollback")))
  "admin" (dict "into" "admin" "verbs" (dict
    "adapterrollouts" (concat $write (list "approve" "abort" "retry" "rollback" "override" "pin"))
    "evalsuites" $write
    "gatepolicies" $write))
}}
{{- range $name, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "goldgate.named" (list $ (print "-" $name)) | nindent 2 }}
    {{- if and $.Values.rbac.aggregate $role.into }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role.into }}: "true"
    {{- end }}
rules:
  - apiGroups: [goldgate.dev]
    resources: [adapterrollouts, evalsuites, gatepolicies]
    verbs: [get, list, watch]
  {{- range $resource, $verbs := $role.verbs }}
  - apiGroups: [goldgate.dev]
    resources: [{{ $resource }}]
    verbs: {{ toJson $verbs }}
  {{- end }}
{{- end }}
{{- /* These two reach the operator's store, which holds the runs of every namespace. */}}
{{- range list "reader" "reviewer" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "goldgate.namespaced" (list $ (print "-" .)) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [goldgate-{{ . }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["{{ $.Release.Name }}:8080"]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [goldgate-audit-head]
    verbs: [get]
{{- end }}
