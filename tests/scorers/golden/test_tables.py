import csv
import io
import zipfile
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.reading import read_cases
from goldgate_scorers.golden.tables import read_table


def rows(data, name="f.csv", **options):
    table = read_table(data, name, ["case_id", "answer"], **options)
    return [(row.line, row["case_id"], row["answer"]) for row in table.rows]


def new_book(*lines):
    book = openpyxl.Workbook()
    for line in (["Case ID", "Answer"], *lines):
        book.active.append(line)
    return book


def saved(book, old=b"", new=b""):
    """The workbook's bytes, with an edit for what openpyxl cannot write itself."""
    original, edited = io.BytesIO(), io.BytesIO()
    book.save(original)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return edited.getvalue()


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("\ufeffcase_id,answer\na,007\n", 2),
        ("Case ID;ANSWER\r\na;007\r\n", 2),
        ("case-id\tanswer\ra\t007", 2),
        ("sep=;\ncase_id;answer\na;007", 3),
        ('"Golden" set, March\n\nanswer , case_id\n,\n007, "a"\n,,\n', 5),
        (",case_id,answer,,\n0,a,007,,", 2),
        ("case_id,answer\ncase_id,answer\na,007", 3),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(text, line):
    assert rows(text.encode()) == [(line, "a", "007")]


cells = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1)
cells |= st.text('a,;\t|"\n \u2028', min_size=1)


@given(st.lists(st.tuples(cells, cells), max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_any_separator(written, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("case_id", "answer"), *written])
    stripped = [(a.strip(), b.strip()) for a, b in written]
    assert [row[1:] for row in rows(text.getvalue().encode())] == list(filter(any, stripped))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "f.csv: the file is empty"),
        (b"Title\ncase_id;anser\n", "f.csv:2: no column answer .* 'case_id', 'anser'"),
        (b"case_id,answer,Answer\n", "f.csv:1: there are two columns 'Answer'"),
        (b'case_id,answer\na,"x\ny"\nb,yes, it has', "f.csv:4: cell 3 has no column"),
        (b'case_id,answer\na,"open\nb,c', "f.csv:2: a quote is not closed"),
        ("case_id,answer\na,café".encode("cp1252"), "f.csv:2: not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_line_and_cause(data, message):
    with pytest.raises(InputError, match=message):
        rows(data)


def number(text):
    return next(read_table(f"a;b\n{text};x".encode(), "f.csv", ["a"]).rows).number("a")


@pytest.mark.parametrize("text", ["0.125", "0,125", "1.25E-01", ".125"])
def test_a_number_may_have_a_decimal_comma(text):
    assert number(text) == 0.125


@pytest.mark.parametrize("text", ["", "nan", "1e999", "1,250", "1_0"])
def test_what_is_not_plainly_a_number_is_refused(text):
    with pytest.raises(InputError, match=r"f\.csv:2: a: "):
        number(text)


def answer_in_excel(value, layout):
    book = new_book(["a", value])
    book.active["B2"].number_format = layout
    return rows(saved(book), "f.xlsx")[0][2]


@pytest.mark.parametrize(
    ("value", "layout", "text"),
    [
        (412, "General", "412"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (False, "General", "FALSE"),
        ("a_x000D_\nb", "@", "a\nb"),
        (datetime(2024, 1, 2), "yyyy\\-mm\\-dd", "2024-01-02"),
    ],
)
def test_a_cell_reads_as_excel_shows_it(value, layout, text):
    assert answer_in_excel(value, layout) == text


@pytest.mark.parametrize(
    ("value", "layout", "cause"),
    [
        (datetime(2024, 1, 2), "d-mmm", "turned into the date"),
        (0.5, "0%", "shown in the format 0%"),
        (1.26, "0.0", "holds 1.26"),
        (4111111111111110, "General", "15 digits"),
        ("#N/A", "General", "the error #N/A"),
        ("=1+1", "General", "no saved result"),
    ],
)
def test_a_cell_that_excel_has_changed_is_refused(value, layout, cause):
    with pytest.raises(InputError, match=rf"f\.xlsx\[Sheet\]:2: answer: .*{cause}"):
        answer_in_excel(value, layout)


def test_a_formula_reads_as_its_saved_result():
    book = new_book(["a", "x"], ["b", "=1+1"])
    data = saved(book, b"<f>1+1</f><v />", b"<f>1+1</f><v>2</v>")
    assert rows(data, "f.xlsx") == [(2, "a", "x"), (3, "b", "2")]


def test_a_merged_cell_speaks_for_each_of_its_rows():
    book = new_book(["a", "x"], ["b"], ["c"])
    book.active.merge_cells("B2:B3")
    assert rows(saved(book), "f.xlsx") == [(2, "a", "x"), (3, "b", "x"), (4, "c", "")]


def test_rows_past_a_wrongly_recorded_size_are_read():
    data = saved(new_book(["a", "x"], ["b", "y"]), b'ref="A1:B3"', b'ref="A1"')
    assert len(rows(data, "f.xlsx")) == 2


def test_the_sheet_is_found_by_its_columns_or_else_must_be_named():
    book = new_book(["a", "x"])
    book.create_sheet("Read me", 0).append(["Hello"])
    assert rows(saved(book), "f.xlsx") == [(2, "a", "x")]
    book.copy_worksheet(book["Sheet"])["B2"] = "y"
    assert rows(saved(book), "f.xlsx", sheet="sheet copy") == [(2, "a", "y")]
    with pytest.raises(InputError, match="the sheets Sheet, Sheet Copy all fit"):
        rows(saved(book), "f.xlsx")
    with pytest.raises(InputError, match="no sheet 'Cases'; it has Read me, Sheet"):
        rows(saved(book), "f.xlsx", sheet="Cases")


def test_a_file_that_is_no_workbook_is_refused():
    with pytest.raises(InputError, match=r"not a readable \.xlsx"):
        rows(b"case_id,answer", "f.xlsx")


def test_cells_may_be_typed_in_arabic_and_none_protects_nothing():
    text = "input,Tool calls,Max retries,Must pass,Protected strings\nQ,get(id=٤١٢),٢,نعم,none"
    [case] = read_cases(text.encode(), "c.csv")
    assert (case.expected.tool_calls[0].arguments, case.expected.max_retries) == ({"id": 412}, 2)
    assert (case.must_pass, case.expected.protected_strings) == (True, [])
