# Adds abort and retry to an AdapterRollout's menu. They need actions-rbac.yaml.
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd/actions.yaml
#
# The name after `account` must be the one under which Argo CD's API server reaches the cluster.
data:
  resource.customizations.actions.goldgate.dev_AdapterRollout: |
    discovery.lua: |
      local status = obj.status or {}
      local current = status.run ~= nil and status.observedGeneration == obj.metadata.generation
      local underWay = {Evaluating = true, AwaitingApproval = true, Promoting = true, Verifying = true}
      local undecided = {Error = true, Inconclusive = true}
      return {
        abort = {disabled = not (current and underWay[status.phase])},
        retry = {disabled = not (current and undecided[status.phase] and status.verdict == status.phase)},
      }
    definitions:
      - name: abort
        action.lua: |
          local account = "system:serviceaccount:argocd:argocd-server"
          local status = obj.status or {}
          local underWay = {Evaluating = true, AwaitingApproval = true, Promoting = true, Verifying = true}
          -- Argo CD also runs an action that its menu shows as disabled.
          if not (status.run and underWay[status.phase]) then
            error("nothing is under way", 0)
          end
          local annotations = obj.metadata.annotations or {}
          annotations["goldgate.dev/action"] = "abort"
          annotations["goldgate.dev/action-run"] = status.run
          annotations["goldgate.dev/action-by"] = account
          annotations["goldgate.dev/action-reason"] = "asked in Argo CD"
          annotations["goldgate.dev/action-at"] = obj.metadata.resourceVersion
          annotations["goldgate.dev/action-data"] = nil
          obj.metadata.annotations = annotations
          return obj
      - name: retry
        action.lua: |
          local account = "system:serviceaccount:argocd:argocd-server"
          local status = obj.status or {}
          local undecided = {Error = true, Inconclusive = true}
          -- Any other retry lifts a block or overwrites someone's change, and needs a person's name.
          if not (status.run and undecided[status.phase] and status.verdict == status.phase) then
            error("only an Error or Inconclusive verdict is retried here: use goldgate retry", 0)
          end
          local annotations = obj.metadata.annotations or {}
          annotations["goldgate.dev/action"] = "retry"
          annotations["goldgate.dev/action-run"] = status.run
          annotations["goldgate.dev/action-by"] = account
          annotations["goldgate.dev/action-reason"] = "asked in Argo CD"
          annotations["goldgate.dev/action-at"] = obj.metadata.resourceVersion
          annotations["goldgate.dev/action-data"] = nil
          obj.metadata.annotations = annotations
          return obj
