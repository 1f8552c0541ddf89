import json
from contextlib import nullcontext

import pytest

from goldgate_scorers import GraderError, read_messages
from tests.scorers.trials import call, case, judge, run, scorer, unrecorded

CHUNKS = [
    {"id": "a", "text": "The lease ends on 1 May, unless it is renewed."},
    {"id": "b", "text": "ينتهي العقد في ١ مايو"},
    {"id": 3, "text": "Rent is 1200 a month."},
]
SEARCH = call("search", result=CHUNKS)


@pytest.mark.parametrize(
    ("steps", "k", "score"),
    [
        ([SEARCH], 3, 1),
        ([SEARCH], 2, 0.5),
        ([call("search", result={"id": "request-1", "hits": CHUNKS})], 1, 0.5),
        ([call("search", result={"content": [{"text": json.dumps(CHUNKS)}]})], 3, 1),
        ([SEARCH, call("search", result=CHUNKS[2:])], 1, 1),
        ([call("search", result=CHUNKS, failed=True)], 3, 0),
        ([call("other", result=CHUNKS)], 3, 0),
        ([call("search", result="No results.")], 3, 0),
    ],
)
def test_recall_counts_the_top_of_each_retrieval(steps, k, score):
    golden = case(relevantChunks=["a", "3"])
    assert judge("retrievalRecall", {"tool": "search", "k": k}, golden, run(*steps)).score == score


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("It ends in May [a].", 1),
        ("It ends in May [a, 3][b]. See [the site](x).", 1),
        ("It ends in May [z].", 0),
        ("It ends in May [a, z].", 0.5),
        ('It "ends on 1 May." [a]', 1),
        ("[a] says “The lease … is renewed”.", 1),
        ("[a] says “is renewed [...] The lease”.", 0.5),
        ('It "ends on 1 June" [a].', 0.5),
        ('It "ends on 1 May" [3].', 0.5),
        ('"Rent is 120" [3].', 0.5),
        ('It "ends on 1 May" [3][a].', 1),
        ("«ينتهي العقد في 1 مايو» [b]", 1),
        ("It ends in May.", 0),
    ],
)
def test_citations_point_at_retrieved_chunks_and_quotes_are_spans_of_them(answer, score):
    assert judge("citations", {"tool": "search"}, case(), run(SEARCH, answer)).score == score


def test_small_talk_needs_no_citation_but_may_not_invent_one():
    assert judge("citations", {"tool": "search"}, case(), run("Hello!")).score == 1
    assert judge("citations", {"tool": "search"}, case(), run("Hello [a]!")).score == 0


@pytest.mark.parametrize(("veto", "score"), [(False, 1), (True, 0)])
def test_a_component_enters_the_score_only_by_veto(veto, score):
    graders = scorer("contains", {"type": "citations", "veto": veto, "config": {"tool": "search"}})
    graded = graders.grade(case(output="May"), run(SEARCH, "In May [z]."))
    assert graded.score == score
    why = "step 3 was vetoed by citations: cites z, which was not retrieved"
    assert graded.violation_detail == (why if veto else None)


@pytest.mark.parametrize(
    ("steps", "score"),
    [
        ([call("helper", failed=True), call("helper")], 1),
        ([call("helper", {"n": 1}, failed=True), call("helper")], 0.5),
        (["Done."], 0),
    ],
)
def test_the_success_of_one_tool(steps, score):
    assert judge("toolSuccess", {"tool": "helper"}, case(), run(*steps)).score == score


@pytest.mark.parametrize("kind", ["toolSuccess", "citations"])
def test_a_missing_result_is_an_error(kind):
    with pytest.raises(GraderError, match="result of step 1"):
        judge(kind, {"tool": "search"}, case(), run(unrecorded("search"), "See [a]."))


def parts(*texts):
    content = [{"type": "text", "text": text} for text in texts]
    return [SEARCH[0], *read_messages([{"role": "tool", "tool_call_id": "1", "content": content}])]


@pytest.mark.parametrize(
    "search",
    [
        parts(*(json.dumps(chunk, indent=1) for chunk in CHUNKS)),
        parts("Found 3 results:", *map(json.dumps, CHUNKS)),
        call("search", result="\n".join(map(json.dumps, CHUNKS))),
        call("search", result=repr(CHUNKS)),
        call("search", result=[{"resource": {"text": json.dumps(chunk)}} for chunk in CHUNKS]),
    ],
)
def test_chunks_are_read_however_the_tool_packs_them(search):
    assert judge("citations", {"tool": "search"}, case(), run(search, "So [a, 3].")).score == 1


@pytest.mark.parametrize("kind", ["citations", "retrievalRecall"])
@pytest.mark.parametrize(
    ("result", "is_read"),
    [
        ([], True),
        ({"query": "lease", "hits": []}, True),
        ("No matching documents.", True),
        ("a: The lease ends on 1 May.", False),
        ([{"key": "a", "text": "No lease was found."}], False),
        (json.dumps(CHUNKS)[:-9], False),
    ],
)
def test_a_result_that_cannot_be_read_is_not_the_models_fault(kind, result, is_read):
    trajectory = run(call("search", result=result), "In May [a].")
    with nullcontext() if is_read else pytest.raises(GraderError, match="set idField"):
        golden = case(relevantChunks=["a"] * (kind == "retrievalRecall"))
        assert judge(kind, {"tool": "search"}, golden, trajectory).score == 0


@pytest.mark.parametrize(
    ("name", "answer", "score"),
    [
        ("refund-policy", "Yes [refund-policy], dear [Customer].", 1),
        ("refund-policy", "Yes [shipping-policy].", 0),
        ("doc_12", "Yes [1].", 1),
        ("doc_12", "Yes, says doc_12.", 1),
        ("doc_12", "Yes, says doc_13.", 0),
        ("doc_12", "Yes [doc_12], as in Smith [2019].", 1),
        ("kb/returns.md", "Yes [kb/returns.md].", 1),
        ("kb/returns.md", "Yes [kb/prices.md].", 0),
        (7, "Yes [7], within 30 days.", 1),
        (7, "Yes [1].", 0),
        (1042, "Yes [1043].", 0),
        ("قانون-٤", "نعم [قانون-4].", 1),
        ("قانون-٤", "نعم [قانون-٩].", 0),
        ("LAW-4", "نعم، وفق المادة ٤ [LAW-4].", 1),
        ("LAW-4", "نعم، وفق المادة ٩٠.", 0),
        ("9f1c2ab0-77de", "Yes [03be41aa-9c0d].", 0),
    ],
)
def test_the_retrieved_ids_show_what_a_citation_looks_like(name, answer, score):
    trajectory = run(call("search", result=[{"id": name, "text": "Yes."}]), answer)
    assert (
        judge("citations", {"tool": "search", "required": False}, case(), trajectory).score == score
    )


@pytest.mark.parametrize(("answer", "score"), [("“The lease” <a> [z]", 1), ("May <z>", 0)])
def test_a_suites_own_pattern_decides_what_is_a_citation(answer, score):
    config = {"tool": "search", "pattern": "<(.+?)>"}
    assert judge("citations", config, case(), run(SEARCH, answer)).score == score
