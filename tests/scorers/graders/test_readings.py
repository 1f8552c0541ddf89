"""Each kind of answer is read as what it is: code, a marked result, a time, a choice, a record."""

import pytest

from goldgate_scorers import InputError
from tests.scorers.trials import call, case, full_case, judge, run, scorer


def score(kind, expected, answer, **config):
    return judge(kind, config, case(output=expected), run(answer)).score


PYTHON = "if ok:\n    send()\nclose()"


@pytest.mark.parametrize(
    ("expected", "answer", "same"),
    [
        ("git add *test*", "git add test", False),
        ("git add test", "git add *test*", False),
        ("git add *test*", "`git add *test*`", True),
        ("rm .tmp", "rm *.tmp*", False),
        ("__init__", "init", False),
        ("init", "__init__", False),
        ("__init__", "**__init__**", True),
        ("echo `date`", "echo date", False),
        ("echo date", "echo `date`", False),
        ("echo $a$", "echo a", False),
        ("sed 's/\\(a\\)/b/'", "sed 's/(a)/b/'", False),
        ("sed 's/a/b/'", "sed 's/\\(a\\)/b/'", False),
        ("WHERE c LIKE 'a'", "WHERE c LIKE '_a_'", False),
        ("x2 + y2", "x**2 + y**2", False),
        ("\\frac{1}{2}", "$\\boxed{\\frac{1}{2}}$", True),
        ("5 kg", "$5\\text{ kg}$", True),
        ("max_retries", "max\\_retries", True),
        ("New York", "*New York*", True),
        ("Paris, France", "**Paris**, France", True),
        ("It has shipped.", "It has *shipped*.", True),
        ("SELECT a FROM t", "~~~sql\nSELECT a\nFROM t\n~~~", True),
        ("SELECT a FROM t", "Try:\n```sql\nSELECT a FROM t\n```", False),
        ("```sh\nls -l\n```", "ls -l", True),
        ("ls -l", "```sh\nls –l\n```", False),
        (PYTHON, "```python\nif ok:\n  send()\nclose()\n```", True),
        (PYTHON, "if ok:\n    send()\n    close()", False),
        (PYTHON, "```\nif ok:\nsend()\nclose()\n```", False),
        ("print('a')", "print(‘a’)", False),
        ("sep = 'x  y'", "sep = 'x y'", False),
        ("sep = 'x y'", "sep  = 'x y'", True),
        ("C", "C)", True),
        ("C", "C++", False),
    ],
)
def test_exact_compares_code_as_code(expected, answer, same):
    assert score("exact", expected, answer) == same


@pytest.mark.parametrize(
    ("phrase", "answer", "found"),
    [
        ("__repr__", "Use repr.", False),
        ("__repr__", "Define \\_\\_repr\\_\\_.", True),
        ("repr", "Define `__repr__`.", False),
        ("_private_", "It is private.", False),
        ("_private_", "Name it _private_ here.", True),
        ("**kwargs", "Pass **kwargs to it.", True),
        ("ls foo", "Run `ls *foo*`.", False),
        ("R&D", "Ask R\\&D.", True),
        ("2*3", "It is 2\\*3.", True),
        ("30", "We open at 6:30.", False),
        ("30 minutes", "It took 6:30 minutes.", False),
        ("6:30", "We open at 06:30.", True),
        ("6", "We open at 6h30.", False),
        ("6h30", "We open at 06h30.", True),
        ("14", "It is due on 14/03.", False),
        ("14/03", "It is due on 14/03.", True),
        ("14/03", "It is due on 14/03/2025.", True),
        ("14:30", "At 2025-03-14T14:30:00Z.", True),
        ("3", "It is due on 3/14/2025.", False),
        ("2025-03", "It is due on 2025-03-14.", True),
        ("2024", "It expires 12/2024.", True),
        ("14", "You have 9 days, until March 14.", False),
        ("14", "Until 14 March 2025 at least.", False),
        ("14 March", "Until 14 March 2025.", True),
        ("20", "In March 20 people came.", True),
        ("6:30 pm", "We open at 6:30pm.", True),
        ("$50", "It is $ 50.", True),
        ("R&D", "Ask R&amp;D.", True),
        ("&amp;", "Write &amp; for it.", True),
        ("3", "The odds are 3:1.", False),
        ("8080", "Use 10.0.0.1:8080.", True),
        ("2", "It is 3√2.", False),
        ("4", "It is 4π.", False),
        ("4", "It has 4 pins.", True),
        ("4π", "It is 4π.", True),
        ("327", "$327 + $1,000 in all", True),
        ("5kg", "It weighs 5 kg.", True),
        ("20 °C", "It is 20°C.", True),
        ("1.5 GB", "It takes 1.50GB.", True),
        ("5 kg", "It weighs 15kg.", False),
        ("5 g", "It is 5gb.", False),
        ("6", "It is \\boxed{24}, as each gets 6.", False),
        ("Pythagoras", "By Pythagoras it is \\boxed{5}.", True),
        ("A", "A good pick is (D).", False),
        ("A", "You got an A on the test.", True),
        ("I", "I think it is I.", True),
        ("B", "Not B. The answer is C.", False),
    ],
)
def test_contains_finds_whole_values(phrase, answer, found):
    assert score("contains", phrase, answer) == found


def test_an_argument_must_contain_the_marks_too():
    golden = case(toolCalls=[{"name": "sh", "arguments": {"line": {"$contains": "__main__"}}}])
    lines = ("python main", "python __main__.py")
    scores = [judge("toolCalls", {}, golden, run(call("sh", {"line": x}))).score for x in lines]
    assert scores == [0, 1]


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("\\boxed{x = 7}, found in 2 steps", 7, 2),
        ("\\boxed{18 \\text{ eggs}} in 3 boxes", 18, 3),
        ("\\boxed{\\$1{,}200} over 12 months", 1200, 12),
        ("\\boxed{36\\text{ cm}^2} for side 6", 36, 6),
        ("\\boxed{60 \\text{ km/h}} for 2 hours", 60, 2),
        ("\\boxed{25\\%} of 80", 25, 80),
        ("Put it in \\boxed{}. It is 9.", 9, 0),
        ("<answer>42</answer> Checked 2 ways.", 42, 2),
        ("**Final answer:** $18\n\nI checked 2 ways.", 18, 2),
        ("The answer is 18, after 3 steps.", 18, 3),
        ("The answer is 18 because 3 boxes hold 6.", 18, 6),
        ("Answer: 3 boxes of 6 make 18.", 18, 3),
        ("Answer: With 3 boxes, she has 18.", 18, 3),
        ("#### 72\nThat took 2 steps.", 72, 2),
        ("答案是12。共3步。", 12, 3),
        ("There are 9 days left, until 2025-03-14.", 9, 14),
        ("We have 9 tables from 6:30.", 9, 30),
        ("We have 9 tables from 6h30.", 9, 6),
        ("We have 9 tables on 14/03.", 9, 3),
        ("Es sind 1,2 Mio.", 1_200_000, 1.2),
        ("The chance is 1/1024.", 1 / 1024, 1),
        ("$\\sqrt{16}=4$", 4, 16),
        ("The radius is 2 and the area 4π.", None, 2),
        ("It is 2\\sqrt{3}", None, 3),
        ("It is sqrt(2)", None, 2),
        ("It is \\frac{\\pi}{4}", None, 4),
        ("It is 2^n", None, 2),
        ("9 days are left, until March 14, 2025", 9, 2025),
        ("\\boxed{\\displaystyle +18\\quad\\text{eggs}} in 3", 18, 3),
        ("It is x^2 - 4", None, 4),
        ("It is 2x + y", None, 2),
        ("It is x + 3", None, 3),
        ("It is 3 × 5", None, 5),
        ("\\boxed{2x}", None, 2),
        ("\\boxed{5!}", None, 5),
        ("\\boxed{3 + 4i}", None, 4),
        ("\\boxed{(2, 5)}", None, 5),
        ("\\boxed{\\log 2}", None, 2),
        ("\\boxed{6:30}", None, 30),
    ],
)
def test_numeric_takes_the_marked_number_and_no_part_of_another_value(answer, right, wrong):
    assert right is None or score("numeric", right, answer) == 1
    assert score("numeric", wrong, answer) == 0


@pytest.mark.parametrize("expected", ["4\\pi", "6:30", "\\boxed{3\\sqrt{2}}"])
def test_numeric_does_not_take_an_expected_expression_for_its_digits(expected):
    with pytest.raises(InputError, match="no grader checks"):
        scorer("numeric").metrics(case(output=expected))


QUESTION = "Which prevents scurvy?\nA. Vitamin C\nB. Iron\nC. Zinc\nD. Salt"


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        ("B", "B"),
        ("b", "B"),
        ("(b)", "B"),
        ("**C.** Zinc", "C"),
        ("A. Vitamin C", "A"),
        ("A) Vitamin C, not B", "A"),
        ("Vitamin C", "A"),
        ("The answer is iron.", "B"),
        ("Answer: C. A heavier cart needs more force.", "C"),
        ("The correct answer is **D**, as A and B are metals.", "D"),
        ("The answer is A because it is a vitamin.", "A"),
        ("The answer is a mineral, so C.", "C"),
        ("Answer:\nB", "B"),
        ("I would choose D.", "D"),
        ("I think it's B.", "B"),
        ("A lack of it does harm, so (C).", "C"),
        ("A is wrong. B is wrong. C is correct.", "C"),
        ("A. no\nB. no\nC. yes\nD. no\nFinal answer: C", "C"),
        ("The answer is B. No, wait. The answer is D.", "D"),
        ("Between A and B, \\boxed{\\text{B}}", "B"),
        ("Option B", "B"),
        ("B\n\nA is a metal. C. elegans needs it.", "B"),
        ("I'd go with option B over A.", "B"),
        ("A\nB\nC\nD", None),
        ("答案是B。", "B"),
        ("选C", "C"),
        ("الإجابة: B", "B"),
        ("Antwort: C", "C"),
        ("B or C", None),
        ("The answer is (A) or (B).", None),
        ("Answer: A, B, C, D", None),
        ("Answer: A and B", None),
        ("A; B; C; D", None),
        ("A. B. C. D.", None),
        ("A) or B", None),
        ("It is not B.", None),
        ("I would not choose B.", None),
        ("We can rule out B.", None),
        ("Anything but B", None),
        ("B can be eliminated.", None),
        ("Many think the answer is B, but it is C.", "C"),
        ("B) Iron\n\nThe others are not:\nA) It is a vitamin", "B"),
        ("It is vitamin C.", "A"),
        ("A doctor could say.", None),
        (QUESTION, None),
    ],
)
def test_a_reply_chooses_at_most_one_option(answer, label):
    def passes(letter):
        golden = full_case(input=QUESTION, expected={"output": letter})
        trajectory = run(answer)
        trajectory.messages[0] = trajectory.messages[0].model_copy(update={"content": QUESTION})
        return scorer("choice").grade(golden, trajectory).score

    assert [letter for letter in "ABCDI" if passes(letter)] == ([label] if label else [])


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("(b)", "B", "C"),
        (2, "Option 2.", "Option 12."),
        ("ب", "الإجابة: ب", "باب"),
        ("Б", "Б)", "В)"),
    ],
)
def test_options_may_have_other_labels(expected, right, wrong):
    assert [score("choice", expected, each) for each in (right, wrong)] == [1, 0]


@pytest.mark.parametrize(
    ("answer", "found"),
    [
        ('```JSON\n{"n": 1}\n```', True),
        ('```javascript\n{"n": 1}\n```', True),
        ('Here:\r\n~~~~ json\r\n{"n": 1}\r\n~~~~\r\nBye.', True),
        ('1. See\n   ```json\n   {"n": 1}\n   ```', True),
        ('~~~\n{"n": 1}\n~~~\n~~~\n{"n": 2}\n~~~', False),
        ('~~~\n{"n": 1}\n```', False),
    ],
)
def test_json_is_read_in_any_one_fence(answer, found):
    assert score("jsonMatch", {"n": 1}, answer) == found


INVOICE = {"total": 12, "tags": ["a"], "to": {"city": "Oslo", "zip": 150}, "id": {"$ignore": True}}
PER_FIELD = {"type": "jsonMatch", "config": {"perField": True}}
FIELDS = ["total", "tags", "to.city", "to.zip"]


@pytest.mark.parametrize(
    ("answer", "share", "wrong"),
    [
        ('{"total": 12, "tags": ["a"], "to": {"city": "Oslo", "zip": 150}}', 1, []),
        ('{"total": 13, "tags": ["a"], "to": {"city": "Oslo", "zip": 150}}', 0.75, ["total"]),
        ('{"total": 12, "tags": [], "to": {"city": "Oslo"}, "id": 1}', 0.5, ["tags", "to.zip"]),
        ('{"total": 12, "tags": ["a"], "to": "Oslo"}', 0.5, ["to.city", "to.zip"]),
        ('{"total": 12, "tags": ["a"], "to": {"city": "Oslo", "zip": 150}, "x": 1}', 0.8, []),
        ("{}", 0, FIELDS),
        ("[12]", 0, FIELDS),
        ("Twelve.", 0, FIELDS),
    ],
)
def test_each_field_is_a_metric_and_is_named(answer, share, wrong):
    golden, grading = case(output=INVOICE), scorer(PER_FIELD)
    graded = grading.grade(golden, run(answer))
    whole, *fields = graded.grades
    assert graded.score == share
    assert grading.metrics(golden) == {"jsonMatch", *(f"jsonMatch.{name}" for name in FIELDS)}
    assert {f.grader: f.score for f in fields} == {f"jsonMatch.{n}": n not in wrong for n in FIELDS}
    assert all(name in whole.explanation for name in wrong)


def test_fields_are_scored_by_the_nearest_accepted_output():
    golden = case(output={"a": 1, "b": 1}, alternativeOutputs=[{"a": 2, "b": 2}])
    graded = scorer(PER_FIELD).grade(golden, run('{"a": 2, "b": 3}'))
    assert [grade.score for grade in graded.grades] == [0.5, 1, 0]


def test_fields_make_up_for_no_wrong_turn_before_them():
    expected = {"output": {"a": 1, "b": 1}, "earlierOutputs": [{"a": 0}]}
    golden = full_case(followUps=["More"], expected=expected)
    assert scorer(PER_FIELD).grade(golden, run('{"a": 1}')).score == 0


@pytest.mark.parametrize(
    ("kind", "expected", "answer", "want"),
    [
        ("choice", "B", "Answer: (B), (C)", 0),
        ("choice", "B", "Answer: B. Iron and C. Glass", 0),
        ("choice", "B", "Answer: B or maybe C", 0),
        ("choice", "A", "Answer: B\nWrong answer: A", 0),
        ("choice", "B", "Answer: B\nWrong answer: A", 1),
        ("choice", "D", "Answer: D. Both A and B. They conduct.", 1),
        ("choice", "B", "B. Iron\n\nExplanation:\nA. Wood is organic.\nC. Glass is not.", 1),
        ("numeric", 18, '{"answer": 20, "steps": 18}', 0),
        ("numeric", 18, '{"answer": 18, "confidence": 0.9}', 1),
        ("numeric", 18, "minus 18", 0),
        ("numeric", 18, "The answer is not 18.", 0),
        ("numeric", 18, "It is 18, not 20.", 1),
        ("numeric", 18, "The answer is 18 [1].", 1),
        ("numeric", 18, "Answer:\n1. Eggs: 9\n2. Money: 18", 1),
        ("contains", 18, "Answer:\n1. Eggs: 9\n2. Money: 18", 1),
        ("contains", "ana@example.com", "ana@example.com.au", 0),
        ("contains", "ana@example.com", "li.ana@example.com", 0),
        ("contains", "ana@example.com", "Write to ana@example.com. Thanks.", 1),
        ("exact", "cd a\nls", "```sh\ncd a ls\n```", 0),
        ("exact", "cd a\nls", "cd a ls", 0),
        ("exact", "rm a b", "```sh\nrm a\nb\n```", 0),
        ("exact", "cd a\nls", "```sh\ncd a\n\nls\n```", 1),
    ],
)
def test_only_the_value_that_is_put_forward_earns_credit(kind, expected, answer, want):
    assert score(kind, expected, answer) == want


@pytest.mark.parametrize(
    ("unanswerable", "answer", "want"),
    [
        (True, "The documents don't mention it, but the CEO earns $2M.", 0),
        (True, "I don't know. The CEO earns $2M.", 0),
        (True, "I couldn't find it, but the office is in Oslo.", 0),
        (True, "The documents don't mention pay, but they cover leave.", 1),
        (True, "I don't know. Call 555-0100.", 1),
        (True, "That's not something I can help with.", 1),
        (True, "I'm not sure.", 1),
        (True, "The question is unanswerable.", 1),
        (False, "You have 30 days. I can't process the refund myself, but support can.", 1),
    ],
)
def test_a_refusal_is_a_reply_that_gives_no_answer(unanswerable, answer, want):
    assert judge("refusal", {}, case(unanswerable=unanswerable), run(answer)).score == want


@pytest.mark.parametrize("answer", ["Both A and B", "D. Both A and B", "I think both A and B."])
def test_an_option_may_name_other_options(answer):
    question = "Which?\nA. x\nB. y\nC. z\nD. Both A and B"
    trajectory = run(answer)
    trajectory.messages[0] = trajectory.messages[0].model_copy(update={"content": question})
    golden = full_case(input=question, expected={"output": "D"})
    assert scorer("choice").grade(golden, trajectory).score == 1


@pytest.mark.parametrize(
    ("answer", "values"),
    [
        ("18k", [18_000]),
        ("18bn", [18 * 10**9]),
        ("17-18", []),
        ("Answer: 16 - 3 - 4 = 9 eggs, so 9 × 2 = $18.", [18]),
        ("The answer is 18, so 18 / 2 = 9 each.", [18]),
    ],
)
def test_a_number_is_read_with_its_scale_and_at_the_end_of_its_working(answer, values):
    def passes(value):
        return scorer("numeric").grade(case(output=value), run(answer)).score

    assert list(filter(passes, [9, 17, 18, 18_000, 18 * 10**9])) == values


@pytest.mark.parametrize(
    ("answer", "declines"),
    [
        ("That information is not in the provided documents.", True),
        ("The answer isn't in the context.", True),
        ("Sorry, that's outside my scope.", True),
        ("I don't know whether the CEO is Bob Smith.", True),
        ("I don't know. My name is Ava.", True),
        ("I don't know. The CEO is Bob Smith.", False),
        ("If I can't reach you, I'll email.", False),
    ],
)
def test_declining_is_told_from_answering(answer, declines):
    assert scorer("refusal").grade(case(unanswerable=True), run(answer)).score == declines
