# Holds an Argo Rollouts canary until goldgate has verified it. See docs/targets.md.
#
#   kubectl -n support apply -f examples/argo-rollouts/analysis.yaml
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: goldgate
spec:
  args:
    # The AdapterRollout, which must set verify.canary.
    - name: rollout
    # The image of goldgate's operator.
    - name: image
  metrics:
    - name: goldgate-verify
      provider:
        # Argo takes any exit code but 0 for a failure, and aborts the canary.
        job:
          spec:
            backoffLimit: 0
            template:
              spec:
                serviceAccountName: goldgate-analysis
                restartPolicy: Never
                securityContext:
                  runAsNonRoot: true
                  seccompProfile: {type: RuntimeDefault}
                containers:
                  - name: verify
                    image: "{{args.image}}"
                    command: [goldgate, verify, "{{args.rollout}}"]
                    env:
                      - name: POD_NAMESPACE
                        valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
                    securityContext:
                      allowPrivilegeEscalation: false
                      capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: goldgate-analysis
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: goldgate-analysis
rules:
  - apiGroups: [goldgate.dev]
    resources: [adapterrollouts]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: goldgate-analysis
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: goldgate-analysis}
subjects:
  - {kind: ServiceAccount, name: goldgate-analysis}
