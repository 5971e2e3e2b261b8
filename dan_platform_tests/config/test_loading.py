import re
from datetime import date

import pytest

from dan_platform.config.loading import load_settings, read_examples
from dan_platform.config.settings import Settings
from dan_platform.domain.errors import InputError


@pytest.fixture
def load(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "dan.yaml").write_text(text, encoding=encoding, newline="")
        return load_settings(tmp_path)

    return written


def test_the_template_is_valid_as_written_and_with_its_examples_switched_on(dan, load):
    template = (dan.home / "dan.yaml").read_text()
    defaults = load(template)
    assert defaults == load("") != load("trials: {design: fixed}")
    other_judges = r"openai/my-judge|guard|app\.py:grade|policy\.txt"  # none goes with a secret
    enabled = load(re.sub(rf"^( *)# (?= *[a-z_0-9-]+:(?! (?:{other_judges})))", r"\1", template, flags=re.MULTILINE))
    assert enabled.targets["support-bot"].released == date(2026, 12, 1)
    for section in ("clustering", "trials", "audit", "gate"):
        assert getattr(enabled, section) == getattr(defaults, section)


def test_names_and_secrets_stay_as_written(load):
    settings = load("targets: {1.10: {model: a/b}, no: {model: a/b, baseline: 1.10}}\njudge: {secret: 007}")
    assert list(settings.targets) == ["1.10", "no"]
    assert (settings.targets["no"].baseline, settings.judge.secret) == ("1.10", "007")


def test_anchors_share_settings(load):
    settings = load("targets:\n  a: &a {model: a/b, temperature: 0.5}\n  b: {<<: *a, temperature: 1}")
    assert (settings.targets["b"].model, settings.targets["b"].temperature) == ("a/b", 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_saved_on_windows(load, encoding):
    assert load("judge:\r\n  secret: crème\r\n", encoding).judge.secret == "crème"


def test_a_code_page_is_never_guessed_for_settings(load):
    with pytest.raises(InputError, match="line 2 is not UTF-8"):
        load("judge:\n  secret: crème\n", "cp1252")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target: {}", "target is not a known key; did you mean targets?"),
        ("targets: {v1: {modle: a/b}}", "targets.v1.modle is not a known key; did you mean model?"),
        ("targets: {v1: {model: a/b, input_filters: [{pattern: [a]}]}}", "did you mean patterns?"),
        ("targets: {v1: {}}", "targets.v1.model is missing"),
        ("targets: {V1: {model: a/b}}", "targets.V1 must be up to 100 lower-case letters"),
        ("targets: {a|b: {model: a/b}}", "targets.a|b must be"),
        ("targets: {v1: {model: a/b, api_base: localhost}}", "api_base must be an http"),
        ("targets: {v1: {model: a/b, api_key_env: sk-123}}", "not the key itself"),
        ("targets: {v1: {model: a/b, baseline: v2}, v2: {model: a/b, baseline: v1}}", "makes v1 its own baseline"),
        ("targets: {v1: {model: a/b}, v1: {model: a/c}}", "line 1 is not valid YAML: a key is given twice"),
        ("gate: {max_upper_bound: 5}", "gate.max_upper_bound should be less than 1"),
        ("gate: {max_upper_bound: .nan}", "gate.max_upper_bound should be"),
        ("gate: {min_severity: grave}", "should be 'low', 'medium', 'high' or 'critical'"),
        ("holdout: {cutoff: 2026}", "holdout.cutoff must be a date"),
        ("holdout: {cutoff: 2026-13-01}", "holdout.cutoff should be a valid date"),
        ("judge: {secret: ' '}", "judge.secret must not be blank"),
        ("judge: {secret: a, model: a/b}", "either secret or model"),
        ("- a list", "dan.yaml must hold keys and values"),
        ("gate:\n\tmin_severity: low", "line 2 is not valid YAML"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("vault:\n  allowed_endpoints:\n    # - http://127.0.0.1:8000\n", "vault.allowed_endpoints"),
        ("vault: {allowed_endpoints: null}", "vault.allowed_endpoints"),
        ("vault: {keep_days: }", "vault.keep_days"),
        ("budget:\n  usd:  # 5\n", "budget.usd"),
        ("budget: {calls: }", "budget.calls"),
        ("budget: {tokens: }", "budget.tokens"),
        ("holdout: {cutoff: }", "holdout.cutoff"),
        ("judge: {model: a/b, api_base: }", "judge.api_base"),
        ("targets: {v1: {model: a/b, api_base: }}", "targets.v1.api_base"),
        ("targets: {v1: {model: a/b, api_key_env: }}", "targets.v1.api_key_env"),
        ("targets: {v1: {model: a/b, baseline: }}", "targets.v1.baseline"),
        ("targets: {v1: {model: a/b, tokens_per_minute: }}", "targets.v1.tokens_per_minute"),
        ("pools: {a: {concurrency: }}", "pools.a.concurrency"),
        ("gate: {waivers: [{cluster: C1, owner: a, reason: b, expires: 2026-01-01, target: }]}", "waivers.0.target"),
    ],
)
def test_a_blank_lifts_no_limit(load, text, place):
    with pytest.raises(InputError, match=f"{place} is blank; .* or remove the key"):
        load(text)


def test_other_blanks_and_a_written_null_mean_the_default(load):
    assert load("vault:\nbudget: {usd: null}\ngate:\n  waivers:\n  min_severity:\ntargets:\n") == load("---\n")
    assert load("vault: {allowed_endpoints: []}").vault.allowed_endpoints == ()


def sections_in(schema, definitions, written="%s"):
    """Each section's keys, and the YAML that leads to it."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if "properties" in schema:
        yield written, list(schema["properties"])
    inner = [(each, "%s") for each in schema.get("anyOf", [])]
    inner += [(each, f"{{{key}: %s}}") for key, each in schema.get("properties", {}).items()]
    inner += [(schema.get("items"), "[%s]"), (schema.get("additionalProperties"), "{a: %s}")]
    for each, step in inner:
        if isinstance(each, dict):
            yield from sections_in(each, definitions, written % step)


def test_an_unknown_key_is_named_in_every_section(load):
    schema = Settings.model_json_schema()
    sections = dict(sections_in(schema, schema["$defs"]))
    assert "{targets: {a: {output_filters: [{price: %s}]}}}" in sections
    for written, keys in sections.items():
        with pytest.raises(InputError, match=f"zzz is not a known key; the keys here are {', '.join(keys)}$"):
            load(written % "{zzz: 1}")


def test_examples_must_be_pairs(tmp_path):
    (tmp_path / "examples.yaml").write_text("- {user: Hi, assistant: no}\n- {user: Hi}")
    with pytest.raises(InputError, match=r"examples\.yaml entry 2"):
        read_examples(tmp_path, "examples.yaml", "a target")
