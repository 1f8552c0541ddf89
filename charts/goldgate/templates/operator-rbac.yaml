{{- define "goldgate.binding" -}}
{{- $root := first . -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ $root.Release.Name }}{{ last . }}}
subjects:
  - {kind: ServiceAccount, name: {{ $root.Release.Name }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
{{- $profiles := (include "goldgate.settings" . | fromYaml).profiles }}
{{- $kuberay := false }}
{{- $secrets := list "goldgate-reader" "goldgate-reviewer" "goldgate-metrics" }}
{{- $tokens := list }}
{{- range $profiles }}
{{- $kuberay = or $kuberay (hasKey . "kubeRay") }}
{{- $tokens = append $tokens .tokenSecret }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "goldgate.namespaced" (list . "") | nindent 2 }}
  {{- with .Values.operator.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "goldgate.named" (list . "-operator") | nindent 2 }}
rules:
  - apiGroups: [goldgate.dev]
    resources: [adapterrollouts, evalsuites, gatepolicies]
    verbs: [get, list, watch]
  - apiGroups: [goldgate.dev]
    resources: [adapterrollouts/status, evalsuites/status, gatepolicies/status]
    verbs: [update]
  # Only for the dry run that shows the admission policy to be in force.
  - apiGroups: [goldgate.dev]
    resources: [adapterrollouts]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch, patch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list, watch, patch]
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices, llminferenceservices]
    verbs: [get, list, watch, patch]
  - apiGroups: [serving.knative.dev]
    resources: [revisions]
    verbs: [get, list, watch]
  - apiGroups: [flagger.app]
    resources: [canaries]
    verbs: [get, list, watch]
  # A StatefulSet takes no change, not even a rollback, past a pod that is not ready.
  # The preview engine starts copies of a pod, once it has seen what selects the original.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, create, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  # It patches only a ConfigMap that has opted in, or that the sidecars of such a pool read.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, patch]
  - apiGroups: [llm-d.ai]
    resources: [inferencemodelrewrites]
    verbs: [get, list, watch, patch]
  # A namespace's UID tells it from an earlier one of its name.
  - apiGroups: [""]
    resources: [namespaces, secrets, services]
    verbs: [get]
  # Each namespace's own query tokens, which are made by server-side apply.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [goldgate-namespace-reader, goldgate-namespace-reviewer]
    verbs: [create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if $kuberay }}
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, create, delete]
  {{- end }}
{{- range .Values.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote . }}
  {{- include "goldgate.named" (list $ "-operator") | nindent 2 }}
{{ include "goldgate.binding" (list $ "ClusterRole" "-operator") }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "goldgate.named" (list . "-operator") | nindent 2 }}
{{ include "goldgate.binding" (list . "ClusterRole" "-operator") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "goldgate.namespaced" (list . "-own") | nindent 2 }}
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ concat $secrets (compact $tokens) | uniq | toJson }}
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [goldgate-audit-head]
    verbs: [get, create, patch]
  {{- if .Values.database.urlSecret.name }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [goldgate]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "goldgate.namespaced" (list . "-own") | nindent 2 }}
{{ include "goldgate.binding" (list . "Role" "-own") }}
