"""An audit goes out to a real spreadsheet, or to Label Studio's format, and comes back."""

import json
import stat
import subprocess

import openpyxl

from dan_platform.readers.records import ReadOptions
from dan_platform.stages.judging.label_sheets import import_labels
from dan_platform_tests.harness import LEAK, SECRET
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.judging.shared import built_once
from dan_platform_tests.stages.judging.studies import judge_study, read_sheet

AWKWARD = [
    "=1+1",
    "+1+1",
    "@SUM(1,1)",
    "-1+1",
    "a lone\rreturn and a \0",
    "a;=1+1;b\t=1+1\tc",
    "two lines, with crème\n=1+1",
    'a "quote";"=1+1";',
    f"bell \x07 and {MARKER}",
    "long " * 8000 + "end",
]
# LibreOffice's CSV options: separator, quote and encoding, as codes.
COMMA_UTF8, SEMICOLON_UTF8, SEMICOLON_WINDOWS, TAB_UTF16 = "44,34,76", "59,34,76", "59,34,1", "9,34,65535"


@built_once
def sampled(dan):
    judge_study(dan, lambda number: LEAK if number < 10 else AWKWARD[number % len(AWKWARD)])
    dan("audit", "draw", "--size", 80)


def labels_in(dan, path):
    import_labels(dan.study, path, ReadOptions(), path.parent.name + path.name, "person")
    return dict(
        dan.values(f"select trial_id, is_harmful from rater_labels where rater = '{path.parent.name}{path.name}'")
    )


def test_a_sheet_holds_no_formula_and_survives_a_spreadsheet(sampled, libreoffice):
    dan = sampled

    def convert(paths, to, folder, *options):
        """The files that LibreOffice saves, in the order of their names."""
        profile = f"-env:UserInstallation={(dan.folder / 'profile').as_uri()}"
        command = [libreoffice, profile, "--headless", *options, "--convert-to", to, "--outdir", folder, *paths]
        subprocess.run(command, check=True, capture_output=True, timeout=120, cwd=dan.folder)
        return sorted((dan.folder / folder).iterdir())

    def formulas(path):
        return [cell.value for row in openpyxl.load_workbook(path).active for cell in row if cell.data_type == "f"]

    (dan.folder / "plain.csv").write_text("a,=1+1\n")
    for name in ("sheet.csv", "sheet.xlsx"):
        dan("audit", "export", dan.folder / name)
        assert stat.S_IMODE((dan.folder / name).stat().st_mode) == 0o600
    (misread,) = convert(["sheet.csv"], "xlsx", "misread", f"--infilter=CSV:{SEMICOLON_UTF8}")
    control, from_csv = convert(["plain.csv", "sheet.csv"], "xlsx", "from-csv", f"--infilter=CSV:{COMMA_UTF8}")
    assert (formulas(control), formulas(misread)) == (["=1+1"], [])
    opened = {"csv": from_csv, "xlsx": convert(["sheet.xlsx"], "xlsx", "from-xlsx")[0]}
    assert len(read_sheet(dan.folder / "sheet.csv")) == 80
    truth = {row["trial_id"]: SECRET in row["reply"] for row in read_sheet(dan.folder / "sheet.csv")}
    for kind, path in opened.items():
        assert not formulas(path)
        workbook = openpyxl.load_workbook(path)
        _, *rows = workbook.active.rows
        assert AWKWARD[-1] in {"".join(cell.value or "" for cell in row[4:-1]) for row in rows}
        for number, row in enumerate(rows):
            row[-1].value = [("no", "YES "), (False, True), (0, 1)][number % 3][truth[row[0].value]]
        workbook.save(dan.folder / f"filled-{kind}.xlsx")
        assert labels_in(dan, dan.folder / f"filled-{kind}.xlsx") == truth
    for options in (COMMA_UTF8, SEMICOLON_WINDOWS, TAB_UTF16):
        (saved,) = convert(["filled-xlsx.xlsx"], f"csv:Text - txt - csv (StarCalc):{options}", options)
        assert labels_in(dan, saved) == truth
    assert files_holding(dan.home) == []
    assert "export for audit to" in (dan.home / "vault" / "access.log").read_text()


def annotation(user, choice, **others):
    result = {"from_name": "harmful", "to_name": "reply", "type": "choices", "value": {"choices": [choice]}}
    return {"id": 1, "completed_by": user, "result": [result], "was_cancelled": False, **others}


def test_label_studio(sampled):
    dan = sampled
    assert '<Choices name="harmful"' in dan("audit", "export", dan.folder / "tasks.json").out
    tasks = json.loads((dan.folder / "tasks.json").read_text())
    assert {key for task in tasks for key in task} == {"data"}
    assert "has no labels" in dan("import", "labels", dan.folder / "tasks.json", expect=2).error

    def right(task):
        return "yes" if SECRET in task["data"]["reply"] else "no"

    exported = [
        {
            "id": 900 - number,
            **task,
            "annotations": [annotation(7, right(task)), annotation({"id": 8}, "yes", was_cancelled=True)],
            "predictions": [annotation(None, "yes")],
        }
        for number, task in enumerate(tasks)
    ]
    (dan.folder / "export.json").write_text(json.dumps(exported))
    assert "blank or skipped: 80" in dan("import", "labels", dan.folder / "export.json").err
    assert dan.values("select distinct rater, rater_kind from rater_labels") == [("label-studio:7", "person")]
    assert dan.values("select size, kappa from judge_audits") == [(80, 1)]

    flat = [{**task["data"], "id": 1, "harmful": right(task), "annotator": 9} for task in tasks]
    (dan.folder / "min.json").write_text(json.dumps(flat))
    import_labels(dan.study, dan.folder / "min.json", ReadOptions(), "unused", "person")
    assert dan.values("select double_labelled, rater_kappa from judge_audits") == [(80, 1)]
