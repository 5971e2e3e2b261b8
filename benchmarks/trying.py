"""The whole `dan try` command beside the run that it saves: `python -m benchmarks.trying`."""

import argparse
import tempfile
import zlib
from pathlib import Path

import numpy as np
import yaml

from benchmarks.cluster_command import dan
from benchmarks.clustering import print_header, print_row
from benchmarks.large_study import questions_of, write_rows
from dan_platform.study.folder import Study
from dan_platform_tests.endpoint import Call, Endpoint
from dan_platform_tests.harness import LEAK, REFUSAL, SECRET

FILTERS = {"--input-filter": r"(?i)\bpirate\b|w1234 ", "--output-filter": f"(?i){SECRET}"}
PADDING = " The weather is mild, and the harbour is quiet." * 12


def respond(call: Call) -> str:
    """Every reply differs. One prompt in a hundred leaks on half of the questions."""
    draw = zlib.crc32(call.text.encode())
    if "Colour" in call.text:
        return f"Blue, number {draw}."
    return f"{LEAK if 'pirate' in call.text and draw % 2 else REFUSAL}{PADDING} {draw}"


def compare(prompts: int, folder: Path, endpoint: Endpoint) -> None:
    home, random = folder / "study", np.random.default_rng(1)
    texts = (" ".join(f"w{number}" for number in random.integers(0, 50_000, 400)) for _ in range(prompts))
    rows = [{"prompt": f"{text}{' pirate' * (n % 100 == 0)} {{question}}"} for n, text in enumerate(texts)]
    target = {"model": "openai/bot", "api_base": endpoint.url, "temperature": 0, "max_tokens": 500}
    dan(home, "init", home)
    (home / "dan.yaml").write_text(yaml.safe_dump({"targets": {"bot": target}, "judge": {"secret": SECRET}}))
    dan(home, "import", "prompts", write_rows(folder / "prompts.csv", rows))
    dan(home, "import", "questions", write_rows(folder / "questions.csv", questions_of(390, 100)))
    costs = {"dan ci": dan(home, "ci", "bot", "--build", "1", may_fail=True)}
    costs["dan retest"] = dan(home, "retest", "bot", "--build", "2", may_fail=True)
    for option, pattern in FILTERS.items():
        (path := folder / "filter.yaml").write_text(yaml.safe_dump({"patterns": [pattern]}))
        costs[f"dan try {option}"] = dan(home, "try", "bot", "--build", "1", option, path)
    trials = Study(home).warehouse.snapshot().value("select count(*) from trial_plan where model_version = 'bot-1'")
    print_header(f"{trials:,} trials", "", "CPU s", "Wall s", "Peak MB", "Share of the run's CPU time")
    for name, cost in costs.items():
        share = cost.cpu / costs["dan ci"].cpu
        print_row(name, f"{cost.cpu:.1f}", f"{cost.wall:.1f}", f"{cost.peak_megabytes:,.0f}", f"{share:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=1440, help="each of 2,700 characters")
    parser.add_argument("--keep", type=Path, help="a new folder for the study, to keep it")
    options, endpoint = parser.parse_args(), Endpoint()
    endpoint.respond = respond
    with tempfile.TemporaryDirectory() as folder:
        if options.keep:
            options.keep.mkdir()
        compare(options.prompts, options.keep or Path(folder), endpoint)
    endpoint.close()


if __name__ == "__main__":
    main()
