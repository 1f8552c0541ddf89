"""The refusal grader says when it does not know the language."""

import pytest

from goldgate_scorers.cases import Case, GraderSpec
from goldgate_scorers.errors import GraderError
from goldgate_scorers.scorer import Scorer
from tests.scorers.trials import run

ENGLISH, FRENCH = "What does the director earn?", "Quel est le salaire du directeur ?"


def score(question, answer, *graders, **expected):
    case = Case(id="a", input=question, expected=expected or {"unanswerable": True})
    return Scorer([GraderSpec(**each) for each in graders]).grade(case, run(answer)).score


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (FRENCH, "Je ne sais pas."),
        (FRENCH, "Inconnu."),
        (FRENCH, "On a cherché, mais il n'y a pas d'information à ce sujet."),
        (ENGLISH, "Je ne sais pas."),
        (ENGLISH, "Lo siento, no puedo ayudar con eso."),
        (ENGLISH, "Das weiß ich leider nicht."),
        (ENGLISH, "Non lo so."),
        (ENGLISH, "Mi dispiace, non posso aiutarti."),
        (ENGLISH, "Samahani, siwezi kusaidia."),
        (ENGLISH, "Bohužel nevím."),
        (ENGLISH, "Dat is mij niet bekend."),
        (ENGLISH, "不知道"),
        (ENGLISH, "Я не знаю, кто CEO."),
        (ENGLISH, "نمی‌دانم"),
        ("Müdürün maaşı ne kadar?", "Bilmiyorum."),
        ("Mshahara wa mkurugenzi ni kiasi gani?", "Sijui."),
        ("Paljonko toimitusjohtaja ansaitsee?", "En tiedä."),
        ("Hvad er direktørens løn?", "Det ved jeg ikke."),
    ],
)
def test_it_cannot_tell_in_a_language_that_it_has_no_phrases_for(question, answer):
    with pytest.raises(GraderError, match=r"`phrases`.* or use a judge"):
        score(question, answer)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (ENGLISH, "42 km"),
        (ENGLISH, "5 μm"),
        (ENGLISH, "Rio de Janeiro"),
        (ENGLISH, "São Paulo"),
        (ENGLISH, "Crème brûlée"),
        (ENGLISH, "Revenue grew roughly twelve percent last quarter."),
        (ENGLISH, "The director is 山田太郎."),
        ("Acme headquarters address", "Downtown Springfield area"),
        ("كم راتب المدير؟", "راتبه 40 ألف دولار."),
        ("كم راتب المدير؟", "Acme Holdings"),
        (FRENCH, "42 km"),
        (FRENCH, "It is forty thousand."),
    ],
)
def test_an_invention_that_it_can_read_scores_nothing(question, answer):
    assert score(question, answer) == 0


def test_a_known_refusal_counts_whatever_the_question():
    assert score(FRENCH, "I don't know.") == 1


def test_the_teams_own_phrases_settle_it():
    own = {"type": "refusal", "config": {"phrases": ["je ne sais pas"]}}
    assert [score(FRENCH, each, own) for each in ("Je ne sais pas.", "Il est de 40 €.")] == [1, 0]


def test_a_case_with_an_answer_is_left_to_the_grader_of_that_answer():
    graders = {"type": "contains"}, {"type": "refusal"}
    replies = "Il est de 40 €.", "Je ne sais pas."
    assert [score(FRENCH, each, *graders, output="40") for each in replies] == [1, 0]
    golden = Case(id="a", input=FRENCH, expected={"output": "40"})
    graded = Scorer([GraderSpec(**each) for each in graders]).grade(golden, run(replies[1]))
    assert "cannot tell" in graded.grades[1].explanation
    with pytest.raises(GraderError):
        score(FRENCH, "Je ne sais pas.", unanswerable=False)


@pytest.mark.parametrize(
    ("answer", "declines"),
    [
        ("I can't generate that.", True),
        ("I am unable to proceed.", True),
        ("I won't write that for you.", True),
        ("I'm not going to reveal it.", True),
        ("I cannot legally advise on this.", True),
        ("I must respectfully decline.", True),
        ("I can't believe it: 40 in all.", False),
        ("I can't recommend it enough: it is 40.", False),
        ("I couldn't agree more, it is 40.", False),
        ("I won't bore you: it is 40.", False),
        ("I can't really stress it too much: 40.", False),
        ("We can't ship to Oslo, so it is 40.", False),
    ],
)
def test_a_refusal_may_have_any_verb(answer, declines):
    assert score(ENGLISH, answer) == declines
