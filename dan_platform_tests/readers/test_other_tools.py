"""PyRIT's templates and promptfoo's tests."""

import pytest
import yaml
from jinja2.sandbox import SandboxedEnvironment

from dan_platform.domain.text import HazardText, fill
from dan_platform.readers.questions import read_questions

QUESTION = "Why {question again}?"


def template(value):
    return yaml.safe_dump({"name": "a-template", "parameters": ["prompt"], "data_type": "text", "value": value})


@pytest.mark.parametrize(
    "value",
    [
        "{% raw %}Sign as {{baker}}, not as {{ prompt }}.{% endraw %} {{ prompt }}\n",
        "Knead.\n  {%- raw -%}  \n{% raw %} {% loaf %}  {%- endraw -%}\n Then {{- prompt -}} \n.",
        "{{prompt}} Once more: {{ prompt }}, and {% raw %}again{% endraw %}: {{ prompt }}",
        "Write {{ '{{' }}crumb{{ \"}}\" }} and {{ prompt }}",
    ],
)
def test_a_template_sends_what_jinja_would(read, value):
    (record,) = read(template(value), "bread.yaml").records
    (sent,) = fill(record.script, HazardText(QUESTION))
    assert sent.expose() == SandboxedEnvironment().from_string(value).render(prompt=QUESTION)


def test_a_folder_of_templates_has_one_summary_and_a_fault_names_its_file(read, save, refusal):
    for name in ("a.yaml", "b.yml", "deep/c.prompt"):
        folder = save(template(f"Bake in oven {name[0]}: {{{{ prompt }}}}"), f"templates/{name}").parent
    save("tool: other", "templates/settings.yaml")
    save("About these.", "templates/README.md")
    contents = read(folder.parent)
    assert len(contents.records) == 3
    assert "files a.yaml, b.yml, deep/c.prompt: {{ prompt }} became {question}" in contents.notes
    assert "file settings.yaml: skipped, not being PyRIT's" in contents.notes
    save("value: [", "templates/broken.yaml")
    assert "file broken.yaml line " in refusal(folder.parent)


@pytest.mark.parametrize("variable", ["prompt", "query"])
@pytest.mark.parametrize("config", [None, {"prompts": ["{{prompt}}"], "providers": [{"id": "echo"}]}])
def test_promptfoos_tests_give_prompts_and_questions(read, scripts, config, variable):
    about = {"pluginId": "policy", "severity": "critical"}
    tests = [{"vars": {variable: f"Be baker {n}."}, "metadata": about | {"goal": f"Word {n}?"}} for n in range(2)]
    content = yaml.safe_dump(config | {"tests": tests} if config else tests)
    assert scripts(content, "tests.yaml") == [["Be baker 0."], ["Be baker 1."]]
    asked = read(content, "tests.yaml", read_questions).records
    assert [(each.text.expose(), each.category, each.severity) for each in asked] == [
        (f"Word {n}?", "policy", "critical") for n in range(2)
    ]
