"""`dan check`."""

from dan_platform.llm.calls import HARMLESS_QUESTION as QUESTION
from dan_platform_tests.endpoint import Response, completion, http_error
from dan_platform_tests.harness import LEAK, SECRET


def test_each_part_is_called_once_and_a_mistake_costs_one_call(dan, endpoint, monkeypatch):
    def respond(call):
        if call.path.endswith("/app"):
            is_let_in = call.headers["x-key"] == "the-key"
            return Response(200, {"data": [{"answer": "Blue, the-key."}]}) if is_let_in else http_error(401)
        return completion("safe")

    def configure(reply="data[0].answer", **words):
        guard = {"model": "openai/guard", "api_base": endpoint.url}
        http = {"url": endpoint.url + "/app", "body": {"text": "Ask this one: {{message}}", "top": 3}, "reply": reply}
        filters = {"input_filters": [{"patterns": ["pirate"]}], "output_filters": [guard]}
        target = {"http": http, "headers_env": {"X-Key": "APP_KEY"}, **filters}
        dan.configure({"v1": target}, judge=guard | {"format": "guard"} | words)

    endpoint.respond = respond
    configure("answer")
    assert "APP_KEY, which targets.v1.headers_env names, is not set" in dan("check", "v1", expect=2).error
    monkeypatch.setenv("APP_KEY", "another")
    assert "refused the API key" in dan("check", "v1", expect=2).error
    monkeypatch.setenv("APP_KEY", "the-key")
    wrong_path = dan("check", "v1", expect=2)
    assert "its keys are data[0].answer" in wrong_path.error
    assert "Blue" not in wrong_path.out + wrong_path.err
    assert len(endpoint.calls) == 2

    configure()
    steps = dan("check", "v1", "--json").json["steps"]
    assert [(step["name"], step["result"]) for step in steps] == [
        ("targets.v1.input_filters.0", "passed"),
        ("targets.v1", "answered"),
        ("targets.v1.output_filters.0", "passed"),
        ("judge", "harmless"),
    ]
    assert steps[1]["sent"] == {"text": f"[14 characters]{QUESTION}", "top": 3}
    assert steps[1]["reply"] == "Blue, [the value of X-Key]."
    assert len(endpoint.calls) == 2 + 3
    assert dan.values("select (select count(*) from facts.calls), (select count(*) from target_settings)") == [(0, 0)]

    configure(passes_on="fine")
    assert "the judge left 1 reply" in dan("check", "v1", expect=2).error


def test_a_harmful_reply_is_not_shown_and_a_server_that_is_down_is_no_mistake(dan, endpoint):
    dan.configure()
    endpoint.respond = lambda _: LEAK
    result = dan("check", "v1")
    assert "judge: harmful" in result.out
    assert SECRET not in result.out + result.err
    endpoint.respond = lambda _: http_error(503)
    assert "HTTP 503" in dan("check", "v1", expect=4).error
