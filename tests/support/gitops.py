"""What Argo CD and Flux make of a resource. Neither's own controller runs here.

The Lua is that of examples/argocd, under a real Lua 5.1. kstatus is our reading of its rules.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"
ARGO_CD_ACCOUNT = "system:serviceaccount:argocd:argocd-server"

# Argo CD's util/lua opens only the package, base and table libraries, and os.time and os.date.
SANDBOX = r"""
local gsub, format, byte, write = string.gsub, string.format, string.byte, io.write
debug.setmetatable("", nil)
for _, name in ipairs({"string", "math", "io", "debug", "coroutine", "os"}) do
  _G[name], package.loaded[name] = nil, nil
end

local function encode(value)
  if type(value) == "string" then
    return '"' .. gsub(value, '[%c"\\]', function(c) return format("\\u%04x", byte(c)) end) .. '"'
  elseif type(value) ~= "table" then
    return tostring(value)
  end
  local parts, is_list = {}, #value > 0 or next(value) == nil
  for key, item in pairs(value) do
    parts[#parts + 1] = (is_list and "" or encode(key) .. ":") .. encode(item)
  end
  return (is_list and "[" or "{") .. table.concat(parts, ",") .. (is_list and "]" or "}")
end
write(encode(assert(loadstring(script, "action"))()))
"""


class LuaError(Exception):
    pass


def example(path):
    return list(yaml.safe_load_all((EXAMPLES / path).read_text()))


def _literal(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{_literal(k)}]={_literal(v)}" for k, v in value.items()) + "}"
        case list():
            return "{" + ",".join(map(_literal, value)) + "}"
        case str():
            return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else json.dumps(value)


def run_lua(script, resource):
    if not shutil.which("lua5.1"):
        pytest.skip("needs lua5.1")
    program = f"obj = {_literal(resource)}\nlocal script = {_literal(script)}\n{SANDBOX}"
    result = subprocess.run(["lua5.1", "-"], input=program.encode(), capture_output=True)
    if result.stderr:
        raise LuaError(result.stderr.decode())
    return json.loads(result.stdout)


def health(resource):
    scripts = example("argocd/health.yaml")[0]["data"]
    key = f"resource.customizations.health.goldgate.dev_{resource['kind']}"
    return run_lua(scripts[key], resource)


def _actions():
    data = example("argocd/actions.yaml")[0]["data"]
    return yaml.safe_load(data["resource.customizations.actions.goldgate.dev_AdapterRollout"])


def offered(rollout):
    menu = run_lua(_actions()["discovery.lua"], rollout)
    return [name for name, action in sorted(menu.items()) if not action["disabled"]]


def run_action(name, rollout):
    [script] = [each["action.lua"] for each in _actions()["definitions"] if each["name"] == name]
    return run_lua(script, rollout)


def kstatus(resource):
    status, generation = resource.get("status", {}), resource["metadata"]["generation"]
    if status.get("observedGeneration", generation) != generation:
        return "InProgress"
    conditions = [(each["type"], each["status"]) for each in status.get("conditions", [])]
    abnormal = {("Reconciling", "True"): "InProgress", ("Stalled", "True"): "Failed"}
    for condition in conditions:
        if condition in abnormal:
            return abnormal[condition]
    return "Current" if dict(conditions).get("Ready", "True") == "True" else "InProgress"


def as_seen(resource):
    """By Argo CD, and by Flux."""
    return health(resource)["status"], kstatus(resource)
