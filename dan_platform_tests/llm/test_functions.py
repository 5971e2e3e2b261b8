"""The process in which a user's function runs."""

import asyncio

import pytest

from dan_platform.config.functions import PinnedFunction
from dan_platform.llm.functions import UserFunction

APP = """
import asyncio, enum, sys, threading

Word = enum.Enum("Word", {"BLUE": "blue"}, type=str)
THREADS, TASKS = threading.Barrier(8), asyncio.Barrier(8)

def in_threads(text):
    THREADS.wait()
    return text

async def in_tasks(text):
    await TASKS.wait()
    return text

def reads_its_input(text):
    return sys.stdin.read() or Word.BLUE
"""


def values_of(folder, name, texts):
    (folder / "app.py").write_text(APP)
    function = UserFunction(PinnedFunction.load(folder, "judge.function", f"app.py:{name}"), timeout=60)

    async def call_all():
        try:
            return [returned.value for returned in await asyncio.gather(*map(function.call, texts))]
        finally:
            await function.close()

    return asyncio.run(call_all())


@pytest.mark.parametrize("name", ["in_threads", "in_tasks"])
def test_calls_run_at_once_with_shared_state_and_each_gets_its_own_result(tmp_path, name):
    texts = [f"{n}\n\ud83d" * 50_000 for n in range(8)]  # each is more than a pipe holds
    assert values_of(tmp_path, name, texts) == texts


def test_a_function_cannot_read_the_calls_and_may_return_its_own_kind_of_text(tmp_path):
    assert values_of(tmp_path, "reads_its_input", ["a", "b"]) == ["blue", "blue"]
