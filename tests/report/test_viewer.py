"""`goldgate view`, as Chromium and other clients find it."""

import asyncio
import itertools
import re
import threading
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import httpx
import psutil
import pytest

from goldgate.api.models import ModelRef
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import LoadedSuite
from goldgate.evaluation.local import LocalGate, score
from goldgate.store.store import Store
from tests.report.runs import GRADERS, judged
from tests.support.cluster import wait_for
from tests.support.endpoint import FakeEndpoint, has_tool_result, question
from tests.support.operator import support_cases, support_model
from tests.support.viewer import viewing

pytestmark = pytest.mark.slow

MARKUP = "\"'></title><script>document.title='ran'</script><img src=x onerror=alert(1)>"
ODD_ID = "../a b?c=%41#d/<i>"
ROWS = "#cases tbody th"


def scored(store, models, cases):
    suite = LoadedSuite(cases=cases, graders=GRADERS, trials=2)
    with FakeEndpoint(models) as endpoint:
        gate = LocalGate(store, suite, EngineSpec(type="endpoint", url=endpoint.url), {})
        return [each.run for each in asyncio.run(score(gate, [ModelRef(model=m) for m in models]))]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Of 60 cases, 0 is mended, 1 never passes, 2 and 3 broke, and 4 is flaky."""
    database = f"sqlite:///{tmp_path_factory.mktemp('viewer')}/goldgate.db"
    store, cases, turns = Store.open(database), support_cases(60), itertools.count()
    cases[3] |= {"id": ODD_ID, "capability": MARKUP, "input": f"Has order 3 shipped? {MARKUP}"}
    cases[5] |= {"input": "هل تم شَحن الطلب 5؟"}

    def candidate(request):
        if has_tool_result(request) and "order 3 " in question(request):
            return MARKUP
        is_off = has_tool_result(request) and "order 4 " in question(request) and next(turns) == 1
        return "Maybe." if is_off else support_model(wrong=[1, 2])(request)

    names = {"namespace": "shop", "rollout": "support", "target": "shop/support/ADAPTER"}
    run = judged(store, cases, support_model(wrong=[0, 1]), candidate, **names)
    with viewing("--database-url", database) as url:
        yield SimpleNamespace(url=url, store=store, run=f"{url}runs/{run.id}")


def test_a_person_goes_from_the_rollouts_to_a_trial_and_nothing_is_fetched_elsewhere(site, browser):
    browser.open(site.url)
    assert "support shop" in browser.evaluate(
        "document.querySelector('.rollout').innerText"
    ).replace("\n", " ")
    browser.click(".rollout a.row")
    assert len(browser.texts(".trend circle.after")) == 1
    browser.click("#runs a.row")
    assert browser.texts(".verdict") == ["Fail"]
    browser.click("#cases a.row")
    assert browser.texts(".candidate.differs .text") == ["I do not know."]
    assert browser.texts(".side:nth-child(2) .marks span") == [
        "✗ exact",
        "✓ toolCalls",
        "✓ forbiddenTools",
    ]
    assert browser.complaints == []
    assert all(url.startswith((site.url, "data:")) for url in browser.requests)


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("show=broke", ["order-2", ODD_ID]),
        ("show=mended", ["order-0"]),
        ("show=flaky", ["order-4"]),
        ("show=never", ["order-1"]),
        ("show=violation", []),
        ("show=broke&capability=order-status", ["order-2"]),
        ("q=SHIPPED+order-17", ["order-17"]),
        (f"q={quote('شحن')}", ["order-5"]),
        ("page=2", [f"order-{n}" for n in range(50, 60)]),
    ],
)
def test_each_filter_has_an_address(site, browser, query, ids):
    browser.open(f"{site.run}?{query}")
    assert browser.texts(ROWS) == ids


def test_keys_search_and_step_through_what_a_filter_leaves(site, browser):
    browser.open(f"{site.run}?show=short")
    for code, key in (("Slash", "/"), ("KeyJ", "d")):
        browser.type(code, key)
    browser.press("Enter", "Enter")
    assert browser.evaluate("location.search") == "?show=short&capability=&q=d"
    browser.click("#cases a.row")
    browser.press("KeyJ", "j")
    assert browser.texts("h1") + browser.texts(".pager .muted") == [ODD_ID, "2 of 4"]


def test_any_trial_can_stand_on_either_side(site, browser):
    browser.open(f"{site.run}/trials?case=order-4")
    assert browser.texts(".candidate.differs .text") == ["Maybe."]
    browser.click(".side:nth-child(2) .trials a.passing")
    assert browser.texts(".differs") == []
    browser.click(".side:nth-child(1) .tabs a:last-of-type")
    browser.click(".side:nth-child(1) .trials a.broke")
    assert browser.texts(".baseline.differs .text") == ["Maybe."]


@pytest.mark.parametrize("width", [1280, 380])
def test_markup_stays_text_and_no_page_is_wider_than_its_window(site, browser, width):
    trials = f"{site.run}/trials?case={quote(ODD_ID, safe='')}"
    for url in (
        site.url,
        f"{site.url}rollouts/shop/support",
        f"{site.run}?q={quote(MARKUP)}",
        trials,
    ):
        browser.open(url, width=width)
        assert (
            browser.evaluate("document.querySelectorAll('body img, body script, body i').length")
            == 0
        )
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert browser.texts(".candidate.differs .text") == [MARKUP]


def test_on_a_narrow_page_each_block_names_its_side_and_trial(site, browser):
    browser.open(f"{site.run}/trials?case=order-4", width=390)
    blocks = browser.evaluate("[...document.querySelectorAll('.step')].map(s => s.innerText)")
    named = [re.match(r"(?i)(baseline|candidate), trial \d", each) for each in blocks if each]
    assert (len(named) > 6, all(named)) == (True, True)


def test_it_answers_only_on_loopback_by_its_own_name_and_with_its_token(site):
    parts = urlsplit(site.url)
    [listener] = [c for c in psutil.net_connections() if c.laddr.port == parts.port and not c.raddr]
    assert listener.laddr.ip == "127.0.0.1"
    with httpx.Client(trust_env=False) as client:
        assert client.get(site.url).headers["Referrer-Policy"] == "no-referrer"
        refused = [
            client.get(f"http://{parts.netloc}/"),
            client.get(f"{site.url[:-2]}!/"),
            client.get(site.url, headers={"Host": f"example.com:{parts.port}"}),
            client.post(f"http://{parts.netloc}/label", data={"label": "pass"}),
        ]
    assert [each.status_code for each in refused] == [403] * 4
    assert not any(parts.path in each.text for each in refused)


@pytest.mark.parametrize(
    "path", ["/trials?case=absent", "/trials?case=order-1&left=baseline.99", "?page=x", "x", "/x"]
)
def test_a_wrong_address_gets_a_page_that_says_so(site, path):
    response = httpx.get(site.run + path, trust_env=False)
    assert (response.status_code, "cannot be shown" in response.text) == (404, True)


def test_ranked_models_are_compared_with_each_other(site, browser):
    models = {"poor": support_model(wrong=range(12)), "best": support_model()}
    poor, _ = scored(site.store, models, support_cases(20))
    browser.open(f"{site.url}runs/{poor.id}")
    assert browser.texts("#ranking tbody th") == ["best", "poor"]
    assert browser.texts("#ranking .state") == ["Best", "Worse than the best"]
    browser.click("#cases a.row")
    assert browser.texts(".tabs [aria-current]") == ["best", "poor"]


def test_a_run_in_progress_updates_until_it_is_done(site, browser):
    go_on = threading.Event()

    async def slow(request):
        while "order 1 " in question(request) and not go_on.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return support_model()(request)

    running = threading.Thread(target=scored, args=(site.store, {"slow": slow}, support_cases(2)))
    running.start()
    try:
        [run] = wait_for(site.store.open_runs)
        browser.open(f"{site.url}runs/{run.id}")
        wait_for(lambda: browser.texts("#cases .state") == ["No score", "Passing"])
        assert browser.texts(".verdict") == ["Running"]
    finally:
        go_on.set()
        running.join()
    wait_for(lambda: browser.texts(".verdict") == ["Scored"])


def test_labelling_is_blind_and_works_on_an_arabic_keyboard(site, browser):
    def given():
        return {each.item: each.human for each in site.store.evidence.labels.labelled("shop")}

    def item():
        return browser.evaluate("new URLSearchParams(location.search).get('item')")

    browser.open(f"{site.url}label?namespace=shop&lang=ar")
    assert browser.evaluate("document.dir") == "rtl"
    assert browser.texts(".question .text") == ["إجابة المساعد صحيحة."]
    page = browser.evaluate("document.body.innerHTML").lower()
    assert [word for word in ("baseline", "candidate", "order-", "exact") if word in page] == []
    items = [item()]
    for code, key in (("KeyP", "ح"), ("Digit3", "٣"), ("Digit2", "٢")):
        browser.press(code, key)
        items.append(item())
    assert (len(set(items)), given()) == (4, {items[0]: True, items[2]: False})
    browser.press("Digit4", "٤")
    assert (item(), browser.texts("#given .state")) == (items[2], ["مرفوضة"])
    browser.press("Digit1", "١")
    assert (item(), given()) == (items[3], {items[0]: True, items[2]: True})
    browser.click("a[href*='/labels']")
    assert browser.texts("#labels .state") == ["مقبولة"] * 2
    browser.click("#labels a:last-child")
    browser.press("Digit2", "٢")
    assert browser.texts("#labels .state") == ["مرفوضة", "مقبولة"]
    assert given() == {items[0]: False, items[2]: True}
