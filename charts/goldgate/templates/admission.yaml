{{- if .Values.actions.enabled }}
{{ .Files.Get "policies/actions.yaml" }}
{{- end }}
{{- if .Values.guard.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "goldgate.named" (list . "-guard") | nindent 2 }}
spec:
  # With Fail, no Deployment in the cluster could be changed until the API server had noticed the CRD.
  failurePolicy: Ignore
  paramKind: {apiVersion: goldgate.dev/v1alpha1, kind: AdapterRollout}
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments]}
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
  matchConditions:
    - name: someone-else
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
    - name: gated
      expression: >-
        params.spec.target.deployment == request.name &&
        ('rollout.goldgate.dev/' + params.metadata.name) in oldObject.metadata.?annotations.orValue({})
  variables:
    - name: old
      expression: oldObject.spec.template.spec.?initContainers.orValue([]) + oldObject.spec.template.spec.containers
    - name: new
      expression: object.spec.template.spec.?initContainers.orValue([]) + object.spec.template.spec.containers
    # An entry with `item` is part of a value that Git declares.
    - name: changed
      expression: >-
        params.spec.target.set.filter(entry, has(entry.env) && !has(entry.item) &&
          variables.new.exists(container,
            (has(entry.container) ? entry.container == container.name :
              (container.?command.orValue([]) + container.?args.orValue([]))
                .exists(word, word.contains('$(' + entry.env + ')'))) &&
            container.?env.orValue([]).filter(v, v.name == entry.env) !=
              variables.old.filter(was, was.name == container.name)[?0].?env.orValue([])
                .filter(v, v.name == entry.env)))
  validations:
    - expression: size(variables.changed) == 0
      messageExpression: >-
        'only goldgate may change ' + string(variables.changed[0].env) + ': edit the AdapterRollout ' +
        string(params.metadata.name) + ', or use goldgate rollback or goldgate override'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "goldgate.named" (list . "-guard") | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-guard
  # Every rollout in the Deployment's namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
