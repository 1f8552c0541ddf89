# Teaches Argo CD the health of goldgate's three kinds. docs/gitops.md explains each answer.
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd/health.yaml
data:
  resource.customizations.health.goldgate.dev_AdapterRollout: &health |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "goldgate has not seen this generation yet"}
    end

    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end
    -- Only a commit fixes these, and Argo CD takes no commit while a wave is Progressing.
    local needsCommit = {EmptyGoldenSet = true, InvalidCases = true, InvalidPolicy = true}
    local waitsForPeople = {AwaitingApproval = true, Suspended = true, WorkloadPaused = true,
      WindowClosed = true, AwaitingEnvironment = true, AwaitingMerge = true, RolloutPaused = true}

    local health = "Progressing"
    if holds("Stalled") or (needsCommit[ready.reason] and obj.kind ~= "AdapterRollout") then
      health = "Degraded"
    elseif waitsForPeople[ready.reason] or status.phase == "Inconclusive" then
      -- Inconclusive and not Stalled: a judge needs more labels.
      health = "Suspended"
    elseif holds("Ready") then
      health = "Healthy"
    end

    local message = ready.message
    if not holds("Ready") then
      message = ready.reason .. ": " .. message
    end
    for _, warning in ipairs({"Drifted", "RollingBack", "ServingFailsSuite", "ServingMismatch", "SuiteCannotTell"}) do
      if holds(warning) then
        message = message .. "; " .. warning .. ": " .. conditions[warning].message
      end
    end
    return {status = health, message = message}
  resource.customizations.health.goldgate.dev_EvalSuite: *health
  resource.customizations.health.goldgate.dev_GatePolicy: *health
