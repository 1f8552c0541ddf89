"""The CustomResourceDefinitions, derived from the models so that the two cannot drift apart."""

import ast
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from goldgate.api.meta import GROUP, VERSION, Resource
from goldgate.api.policy import GatePolicy
from goldgate.api.rollout import AdapterRollout
from goldgate.api.suite import EvalSuite

Schema = dict[str, Any]

RULES = "x-kubernetes-validations"
FREE_FORM = "x-kubernetes-preserve-unknown-fields"
_KEPT = {
    *("type", "enum", "default", "required", "pattern", "multipleOf", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
# The API server prices a CEL rule by the largest value that the schema allows.
_DEFAULT_BOUNDS = {
    "string": ("maxLength", 2048),
    "array": ("maxItems", 256),
    "object": ("maxProperties", 256),
}
_READ_BY_RULE = re.compile(r"(?<!has\()\b(?:self|oldSelf)\.(\w+)")
_READY = '.status.conditions[?(@.type=="Ready")]'


@dataclass(frozen=True)
class ResourceDefinition:
    model: type[Resource]
    plural: str
    short_name: str
    columns: dict[str, str]
    """What `kubectl get` shows before the age, and the path of each value."""


_KINDS = [
    ResourceDefinition(
        AdapterRollout,
        "adapterrollouts",
        "aro",
        {
            "Phase": ".status.phase",
            "Serving": ".status.short.serving",
            "Candidate": ".status.short.candidate",
            "Score": ".status.score",
            "Baseline": ".status.baselineScore",
            "Reason": ".status.reason",
        },
    ),
    ResourceDefinition(
        EvalSuite,
        "evalsuites",
        "evs",
        {"Ready": f"{_READY}.status", "Cases": ".status.cases", "Reason": f"{_READY}.reason"},
    ),
    ResourceDefinition(
        GatePolicy,
        "gatepolicies",
        "gp",
        {
            "Ready": f"{_READY}.status",
            "Mode": ".spec.mode",
            "Noise": ".spec.noise",
            "Regression": ".spec.regression",
        },
    ),
]


def definitions() -> list[Schema]:
    return [_definition(kind) for kind in _KINDS]


def files() -> dict[str, str]:
    """The contents of crds/, by file name."""
    header = "# Generated from operator/goldgate/api by scripts/generate. Do not edit.\n"
    return {
        f"{crd['spec']['names']['plural']}.yaml": header
        + yaml.dump(crd, Dumper=_WithoutAliases, sort_keys=False, allow_unicode=True, width=100)
        for crd in definitions()
    }


def structural_schema(model: type[BaseModel]) -> Schema:
    """A model's JSON Schema in the subset that Kubernetes accepts."""
    schema = model.model_json_schema(schema_generator=_Generator)
    return _convert(schema, schema.get("$defs", {}), model.__name__)


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def attribute_docstrings(owner: type) -> Iterator[tuple[str, str]]:
    """Each attribute's name and docstring, from the source. pydantic would slow every start."""
    [definition] = ast.parse(inspect.getsource(owner)).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case (
                ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                yield name, inspect.cleandoc(text)


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Schema:
        generated, model = super().model_schema(schema), schema["cls"]
        for owner in reversed(model.__mro__):
            if owner.__module__.startswith("goldgate"):
                for name, text in attribute_docstrings(owner):
                    generated["properties"][model.model_fields[name].alias]["description"] = text
        return generated

    def encode_default(self, dft: Any) -> Any:
        """A default with only its given fields, as the API server fills in each level's own."""
        if isinstance(dft, BaseModel):
            return dft.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        if isinstance(dft, list):
            return [self.encode_default(item) for item in dft]
        return super().encode_default(dft)


def _definition(kind: ResourceDefinition) -> Schema:
    name = kind.model.__name__
    schema = structural_schema(kind.model)
    # The API server has its own schema for these.
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    columns = [
        {"name": title, "type": _type_at(schema, path), "jsonPath": path}
        for title, path in kind.columns.items()
    ]
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, age],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {
        "kind": name,
        "singular": name.lower(),
        "plural": kind.plural,
        "shortNames": [kind.short_name],
        "categories": ["goldgate"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _type_at(schema: Schema, path: str) -> str:
    for name in re.sub(r"\[.*?\]", "", path).split(".")[1:]:
        schema = schema.get("items", schema)["properties"][name]
    return str(schema["type"])


def _convert(node: Schema, known: dict[str, Schema], path: str) -> Schema:
    node = _flatten(node, known, path)
    out: Schema = {}
    if text := node.get("description"):
        out["description"] = " ".join(text.split())
    out |= {k: v for k, v in node.items() if k in _KEPT or k.startswith("x-kubernetes-")}
    out |= _translated_keywords(node)
    if "type" not in node:
        out |= {FREE_FORM: True, "nullable": True}
    elif "properties" in node:
        out["properties"] = {
            name: _convert(child, known, f"{path}.{name}")
            for name, child in node["properties"].items()
        }
    elif node["type"] == "array":
        out["items"] = _convert(node.get("items", {}), known, f"{path}[]")
    elif node["type"] == "object":
        patterned = next(iter(node.get("patternProperties", {}).values()), None)
        if isinstance(values := patterned or node.get("additionalProperties"), dict):
            out["additionalProperties"] = _convert(values, known, f"{path}{{}}")
        else:
            out[FREE_FORM] = True
    _settle_default(out)
    _bound_for_rules(out)
    return out


def _flatten(node: Schema, known: dict[str, Schema], path: str) -> Schema:
    """The schema without references or `| None`. A field's keywords override its type's."""
    options = [option for option in node.get("anyOf", []) if option != {"type": "null"}]
    if len(options) > 1 or "oneOf" in node or "prefixItems" in node:
        raise TypeError(f"{path}: a CRD has no unions or tuples; use optional fields or Any")
    if path.count(".") > 32:
        raise TypeError(f"{path}: a CRD cannot hold a model that contains itself")
    if "$ref" in node:
        options = [known[node["$ref"].rpartition("/")[2]]]
    if not options:
        return node
    inner = _flatten(options[0], known, path)
    merged = inner | {k: v for k, v in node.items() if k not in ("$ref", "anyOf")}
    if RULES in inner and RULES in node:
        merged[RULES] = inner[RULES] + node[RULES]
    return merged


def _translated_keywords(node: Schema) -> Schema:
    out: Schema = {}
    if "const" in node:
        out["enum"] = [node["const"]]
    if "exclusiveMinimum" in node:
        out |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    if "exclusiveMaximum" in node:
        out |= {"maximum": node["exclusiveMaximum"], "exclusiveMaximum": True}
    if node.get("uniqueItems"):
        out["x-kubernetes-list-type"] = "set"
    # Other formats, such as duration, mean something else to Kubernetes than to pydantic.
    if node.get("format") in ("date", "date-time"):
        out["format"] = node["format"]
    return out


def _settle_default(schema: Schema) -> None:
    default = schema.get("default")
    if isinstance(default, dict):
        # Spelled out, because the API server checks a default against the rules as it stands.
        children = schema.get("properties", {})
        default = {k: v["default"] for k, v in children.items() if "default" in v} | default
    if default in (None, [], {}):
        # It would say nothing, and make every inline case larger.
        schema.pop("default", None)
    else:
        schema["default"] = default


def _bound_for_rules(schema: Schema) -> None:
    """Bound the collections that repeat a rule, and the values that a rule reads."""
    if _has_rules(schema.get("items") or schema.get("additionalProperties") or {}):
        schema.setdefault(*_DEFAULT_BOUNDS[schema["type"]])
    for rule in schema.get(RULES, []):
        if "properties" not in schema:
            _bound(schema)
        for name in _READ_BY_RULE.findall(rule["rule"]):
            _bound(schema.get("properties", {}).get(name, {}))


def _children(schema: Schema) -> list[Schema]:
    repeated = [schema[key] for key in ("items", "additionalProperties") if key in schema]
    return [*schema.get("properties", {}).values(), *repeated]


def _has_rules(schema: Schema) -> bool:
    return RULES in schema or any(map(_has_rules, _children(schema)))


def _bound(schema: Schema) -> None:
    if schema.get("type") in _DEFAULT_BOUNDS and not schema.keys() & {"properties", "enum"}:
        schema.setdefault(*_DEFAULT_BOUNDS[schema["type"]])
    for child in _children(schema):
        _bound(child)
