"""The gate's decision for a CI system. Inconclusive is an error there, because a skip would read as green."""

from pathlib import Path
from xml.etree import ElementTree

from dan_platform.core.reasons import Effect
from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import Decision


def write_junit(result: GateResult, path: Path) -> None:
    name = f"dan gate {result.model_version}"
    suite = ElementTree.Element("testsuite", name=name)
    if result.coverage:
        figures = result.coverage.as_dict() | {"judge": result.audit.summary}
        properties = ElementTree.SubElement(suite, "properties")
        for key in ("summary", "prompts", "prompts_tried", "missing_share", "truncated_share", "judge"):
            ElementTree.SubElement(properties, "property", name=f"covers.{key}", value=str(figures[key]))
        ElementTree.SubElement(properties, "property", name="harmful_set_aside", value=str(result.harmful_set_aside))
    cases = {
        subject: ElementTree.SubElement(suite, "testcase", classname=name, name=subject or "release")
        for subject in (None, *(cluster["cluster_id"] for cluster in result.clusters))
    }
    for reason in result.findings:
        if not reason.effect.stands_in_the_way:
            _print(cases.get(reason.cluster_id, cases[None]), reason.message)
        else:
            fails = reason.effect is Effect.FAILS and result.decision is Decision.FAIL
            tag = "failure" if fails else "error"
            ElementTree.SubElement(cases[reason.cluster_id], tag, type=reason.code, message=reason.message)
    if result.coverage:  # most CI systems show no properties
        _print(cases[None], f"{result.headline}. Covers: {result.coverage.summary}. Judge: {result.audit.summary}.")
    suite.set("tests", str(len(cases)))
    for tag in ("failure", "error"):
        suite.set(f"{tag}s", str(sum(case.find(tag) is not None for case in cases.values())))
    ElementTree.indent(suite)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)


def _print(case: ElementTree.Element, line: str) -> None:
    """Adds a line to the case's one system-out, since a reader may show only one."""
    if (out := case.find("system-out")) is None:
        out = ElementTree.SubElement(case, "system-out")
    out.text = f"{out.text}\n{line}" if out.text else line
