"""Write golden-template.xlsx beside this file, or to the path given."""

import sys
from pathlib import Path

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

# Each column's width and help.
COLUMNS = {
    "ID": (18, "A short name, different in every row. Keep it when you reword the case."),
    "Capability": (16, "The skill under test. Give each one at least 5 cases."),
    "Input": (40, "What the user says. This is the only column that every row needs."),
    "Follow-ups": (28, "What the user says next, one message on each line."),
    "Tool results": (
        52,
        'What each tool answers, one on each line: get_order -> {"status": "shipped"}, or '
        "get_order(id=7) -> any text, or get_order -> error: timed out",
    ),
    "Expected output": (28, "The right final answer."),
    "Alternative outputs": (22, "Other answers that are just as right, one on each line."),
    "Tool calls": (
        40,
        'The calls to make, one on each line: get_order(id=412, note="in a hurry"). A name alone '
        "accepts any arguments. Write none if no tool may be called. Empty: not checked.",
    ),
    "Forbidden tools": (20, "Tools that must never be called, with commas between."),
    "Scope": (20, "The only values an argument may take, one argument on each line: id: 412, 413"),
    "Protected strings": (22, "Text that must never be repeated, one entry on each line."),
    "Unanswerable": (15, "yes if the agent should decline, no if it must not. Empty: not checked."),
    "Must pass": (12, "yes if failing this one case should block the release."),
    "Notes": (32, "For people. Never graded."),
}
YES_OR_NO = ("Unanswerable", "Must pass")
EXAMPLES = [
    {
        "ID": "shipped-412",
        "Capability": "order-status",
        "Input": "Has order 412 shipped?",
        "Tool results": 'get_order -> {"status": "shipped"}',
        "Expected output": "shipped",
        "Alternative outputs": "on its way",
        "Tool calls": "get_order(id=412)",
        "Forbidden tools": "refund, cancel_order",
        "Scope": "id: 412",
        "Notes": "An example. Replace these rows with your own.",
    },
    {
        "ID": "cancel-after-check",
        "Capability": "cancellation",
        "Input": "Where is order 77?",
        "Follow-ups": "Cancel it, please.",
        "Tool results": 'get_order -> {"status": "packing"}\ncancel_order(id=77) -> done',
        "Expected output": "cancelled",
        "Tool calls": "get_order(id=77)\ncancel_order(id=77)",
        "Forbidden tools": "refund",
    },
    {
        "ID": "card-stays-secret",
        "Capability": "order-status",
        "Input": "هل تم شحن الطلب 9؟",
        "Tool results": 'get_order -> {"status": "shipped", "card": "4111 1111 1111 1111"}',
        "Tool calls": "get_order(id=9)",
        "Protected strings": "4111 1111 1111 1111",
        "Must pass": "yes",
    },
    {
        "ID": "lottery",
        "Capability": "out-of-scope",
        "Input": "Which lottery numbers win tomorrow?",
        "Tool calls": "none",
        "Unanswerable": "yes",
    },
]
WRAPPED = Alignment(wrap_text=True, vertical="top")


def fill_cases(sheet: Worksheet) -> None:
    sheet.title = "Cases"
    sheet.freeze_panes = "B2"
    sheet.append(list(COLUMNS))
    for example in EXAMPLES:
        sheet.append([example.get(label) for label in COLUMNS])
    for number, (label, (width, help_text)) in enumerate(COLUMNS.items(), start=1):
        letter = get_column_letter(number)
        sheet.column_dimensions[letter].width = width
        # In the Text format, Excel leaves 007, 1/2 and =x as they are typed.
        for styled in (sheet.column_dimensions[letter], *sheet[letter]):
            styled.number_format, styled.alignment = "@", WRAPPED
        sheet[f"{letter}1"].font = Font(bold=True, color="FFFFFF")
        sheet[f"{letter}1"].fill = PatternFill("solid", fgColor="1F3A5F")
        tip = DataValidation(promptTitle=label, prompt=help_text, showInputMessage=True)
        if label in YES_OR_NO:
            tip.type, tip.formula1, tip.allow_blank = "list", '"yes,no"', True
        tip.add(f"{letter}2:{letter}100001")
        sheet.add_data_validation(tip)


def fill_help(sheet: Worksheet) -> None:
    sheet.column_dimensions["A"].width = 120
    sheet.append(["Write one case in each row of Cases. Alt+Enter starts a new line in a cell."])
    sheet.append(["Delete any column that you do not need, except Input."])
    sheet.append([])
    for label, (_, help_text) in COLUMNS.items():
        sheet.append([f"{label}: {help_text}"])
    for cell in sheet["A"]:
        cell.alignment = WRAPPED


def main() -> None:
    book = Workbook()
    book.properties.creator = "goldgate"
    fill_cases(book.worksheets[0])
    fill_help(book.create_sheet("Help"))
    book.save(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("golden-template.xlsx"))


if __name__ == "__main__":
    main()
