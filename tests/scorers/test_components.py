import json

import pytest

from goldgate_scorers import GraderError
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
    assert graded.violation == (why if veto else None)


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
