# An Argo CD health check for OmniPipeline (see docs/tasks/install.md). Apply it as a patch, so that your other
# settings are kept:
#
#   kubectl patch configmap argocd-cm -n argocd --type merge --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.omnistage.io_OmniPipeline: |
    -- Argo CD opens no string library unless told to, so none is used.
    local status = obj.status or {}
    local restart = (obj.metadata.annotations or {})["omnistage.io/restart"] or ""
    if status.observedGeneration ~= obj.metadata.generation or (status.observedRestart or "") ~= restart then
      return {status = "Progressing", message = "Waiting for Omnistage's operator."}
    end

    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end

    -- The first row that matches decides. An earlier spec may be Ready while this one is refused or on its way.
    local rows = {
      {type = "Accepted", status = "False", health = "Degraded"},
      {type = "Progressing", status = "True", reason = "Provisioning", health = "Progressing"},
      {type = "Degraded", status = "True", health = "Degraded"},
      {type = "Progressing", status = "True", health = "Progressing"},
      {type = "Ready", status = "False", reason = "Suspended", health = "Suspended"},
      {type = "UpToDate", status = "False", health = "Progressing"},
      {type = "Ready", status = "True", health = "Healthy"},
    }
    for _, row in ipairs(rows) do
      local found = conditions[row.type]
      if found and found.status == row.status and (row.reason == nil or found.reason == row.reason) then
        return {status = row.health, message = found.message}
      end
    end
    return {status = "Progressing", message = (conditions.Ready or {}).message}
