import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from goldgate.api.reasons import Problem
from goldgate.targets.yaml_value import with_value

NEW = "hf://acme/lora@3f9c#sha256=ab"
MANIFESTS = """\
kind: ConfigMap
data: {a: old}
---
kind: Deployment
metadata: {name: support, annotations: {a.b/c: old}}
containers:
- name: sidecar
  args: [old]
- name: server
  args:
    - --model=old   # old
    - 'a=old,b=old'
    - '{"name": "a", "path": "old"}'
"""


@pytest.mark.parametrize(
    "text",
    [
        "a: @\n",
        "\ufeff# old\r\nb: 'ع😀'\r\na:    @   # old\r\n\r\n",
        'a: "@"',
        "a: '@'\n...\n",
        "---\n\n{b: old, a: @}\n---\n",
        '{\n  "b": "old",\n  "a": "@"\n}\n',
        "a: >-\n  @\nb: old\n",
        "a:\n  # old\n  @\n",
        "a: &old !!str @\n",
        "a: |-  # old\n  - op: replace\n    value: @\nb: old\n",
        "a: |\r\n  serve \\\r\n    --model=@ \\\r\n    --port=80\r\n",
        "a: serve\n  --model=@\n  --name=older\n",
        "c: !Custom [1]\na: @\n",
    ],
)
def test_only_the_value_changes(text):
    assert with_value(text.replace("@", "old"), "a", NEW, ["old"]) == text.replace("@", NEW)


@pytest.mark.parametrize(
    ("path", "item", "before", "after"),
    [
        ("data.a", None, "{a: old}", "{a: new}"),
        ('[metadata.name=support].metadata.annotations["a.b/c"]', None, "c: old", "c: new"),
        ("containers[name=server].args[0]", None, "model=old", "model=new"),
        ("containers[1].args[1]", "b", "b=old", "b=new"),
        ("containers[1].args[2]", "a", '"old"', '"new"'),
    ],
)
def test_a_value_is_found_among_documents_lists_and_flags(path, item, before, after):
    edited = with_value(MANIFESTS, path, "new", ["old"], item)
    assert edited == MANIFESTS.replace(before, after)
    assert with_value(edited, path, "new", ["old"], item) == edited


@pytest.mark.parametrize(
    "value", ["no", "Y", "1.10", "1e3", "2026-01-01", "a: b", "a #b", "*a", "~"]
)
def test_what_some_reader_would_not_take_for_text_is_quoted(value):
    assert with_value("a: old # x\n", "a", value, ["old"]) == f'a: "{value}" # x\n'


@settings(max_examples=150)
@given(st.text(min_size=1), st.sampled_from(["old", "'old'", '"old"', "|-\n  old", '"\\x6fld"']))
def test_any_value_reads_back_or_is_refused(value, old):
    try:
        edited = with_value(f"a: {old}\nb: old\n", "a", value, ["old"])
    except Problem:
        assert not value.isprintable()
    else:
        assert yaml.safe_load(edited) == {"a": value, "b": "old"}


@pytest.mark.parametrize(
    ("text", "path", "words"),
    [
        ("staging: &all {a: old}\nprod: *all", "staging.a", "shared through an anchor"),
        ("staging: &all {a: old}\nprod: {<<: *all}", "staging.a", "shared through an anchor"),
        ("a: &v old\nb: *v", "a", "shared through an anchor"),
        ("a: old\n---\na: old", "a", "2 times"),
        ("a: old\na: old", "a", "2 times"),
        ("a: [old]", "a", "not a single value"),
        ("a: x=old,y=old", "a", "the value twice"),
        ("a: older", "a", "does not hold"),
        ("a:", "a", "does not hold"),
        ("", "a", "nothing at a"),
        ("b: hunter2\n{{- if .Values.a }}\na: old", "a", "not YAML at line"),
        ("[" * 2000, "a", "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_not_one_value_of_its_own_is_refused(text, path, words):
    with pytest.raises(Problem, match=words) as raised:
        with_value(text, path, "new", ["old"])
    assert "hunter2" not in raised.value.message
