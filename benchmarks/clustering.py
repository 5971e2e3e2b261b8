"""Our clustering beside datasketch and rensa, from text to clusters: `python -m benchmarks.clustering`."""

import argparse
import importlib
import itertools
import multiprocessing
import resource
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from benchmarks import families
from dan_platform.stages.corpus.normalise import normalise
from dan_platform.stages.corpus.similarity import Shingled

THRESHOLD = 0.6
PEER_PERMUTATIONS = 128
HARD_SHAPES = (families.near_copies, families.shared_boilerplate, families.loose_copies, families.stock_parts)

Result = TypeVar("Result")
Link = tuple[int, int]


def shingles(text: str) -> list[str]:
    """The quickest plain Python found: about twice as fast as joining slices."""
    words = text.split()
    return list(map(" ".join, zip(words, words[1:], words[2:], words[3:], words[4:], strict=False))) or [text]


def components(count: int, links: Iterable[Link]) -> list[int]:
    parent = list(range(count))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for left, right in links:
        parent[root(left)] = root(right)
    return [root(row) for row in range(count)]


def ours(texts: pl.Series) -> list[int]:
    return Shingled(texts).find_clusters(THRESHOLD).tolist()  # type: ignore[no-any-return]


def ours_from_raw_text(texts: pl.Series) -> list[int]:
    return ours(normalise(texts))


def stock_datasketch(texts: pl.Series) -> list[int]:
    from datasketch import MinHash, MinHashLSH

    def links() -> Iterator[Link]:
        index = MinHashLSH(threshold=THRESHOLD, num_perm=PEER_PERMUTATIONS)
        encoded = (map(str.encode, shingles(text)) for text in texts)
        for row, sketch in enumerate(MinHash.generator(encoded, num_perm=PEER_PERMUTATIONS)):
            yield from ((row, other) for other in index.query(sketch))
            index.insert(row, sketch, check_duplication=False)

    return components(len(texts), links())


def batched_rensa(texts: pl.Series, bands: int, check_estimate: bool) -> list[int]:
    from rensa import RMinHash, RMinHashLSH  # type: ignore[import-untyped]

    sketches = RMinHash.from_token_sets(map(shingles, texts), num_perm=PEER_PERMUTATIONS, seed=1)
    index = RMinHashLSH(THRESHOLD, PEER_PERMUTATIONS, bands)
    index.insert_many(sketches)
    links = ((row, other) for row, found in enumerate(index.query_all(sketches)) for other in found if other < row)
    if check_estimate:
        links = ((row, other) for row, other in links if index.is_similar(sketches[row], sketches[other]))
    return components(len(texts), links)


@dataclass(frozen=True)
class Contender:
    name: str
    cluster: Callable[[pl.Series], list[int]]
    library: str
    column: str = "normalised"


OURS = Contender("ours", ours, "datasketch")
DATASKETCH = Contender("datasketch", stock_datasketch, "datasketch")
RENSA = Contender("rensa, 16 bands", partial(batched_rensa, bands=16, check_estimate=False), "rensa")
CONTENDERS = (
    OURS,
    Contender("ours, also normalising", ours_from_raw_text, "datasketch", column="raw"),
    DATASKETCH,
    RENSA,
    Contender("rensa, 32 bands, checked", partial(batched_rensa, bands=32, check_estimate=True), "rensa"),
)


@dataclass(frozen=True)
class Measurement:
    import_cpu: float
    cpu: float
    wall: float
    peak_megabytes: float
    labels: np.ndarray


def measure(contender: Contender, corpus: Path) -> Measurement:
    texts = pl.read_parquet(corpus, columns=[contender.column]).to_series()
    before_import = time.process_time()
    importlib.import_module(contender.library)
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    labels = contender.cluster(texts)
    cpu, wall = time.process_time() - cpu_start, time.perf_counter() - wall_start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(cpu_start - before_import, cpu, wall, peak_bytes / 1e6, np.array(labels))


def write_corpus(shape: Callable[[int], families.Corpus], count: int, path: Path) -> None:
    corpus = shape(count)
    raw = pl.Series(corpus.texts)
    pl.DataFrame({"raw": raw, "normalised": normalise(raw), "family": corpus.families}).write_parquet(path)


def true_pairs(corpus: Path) -> np.ndarray:
    """Brute force on plain strings within each generated family; two families share a sentence at most."""
    table = pl.read_parquet(corpus, columns=["normalised", "family"])
    rows_of = defaultdict(list)
    for row, family in enumerate(table["family"]):
        rows_of[family].append(row)
    pairs = []
    for rows in rows_of.values():
        sets = {row: set(shingles(table["normalised"][row])) for row in rows}
        for left, right in itertools.combinations(rows, 2):
            shared = len(sets[left] & sets[right])
            if shared / (len(sets[left]) + len(sets[right]) - shared) >= THRESHOLD:
                pairs.append((left, right))
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def pairs_together(labels: Iterable[object]) -> int:
    return sum(size * (size - 1) // 2 for size in Counter(labels).values())


def in_own_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """A child inherits its parent's peak memory, so all heavy work stays out of the parent."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_runs(contenders: Iterable[Contender], corpus: Path, repeats: int) -> dict[Contender, Measurement]:
    runs = defaultdict(list)
    # Taking turns spreads other load on the machine evenly.
    for _, contender in itertools.product(range(repeats), contenders):
        runs[contender].append(in_own_process(measure, contender, corpus))
    return {contender: sorted(own, key=lambda run: run.cpu)[repeats // 2] for contender, own in runs.items()}


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def compare_with_peers(count: int, repeats: int, corpus: Path) -> None:
    in_own_process(write_corpus, families.mixed_families, count, corpus)
    truth = in_own_process(true_pairs, corpus)
    true_labels = components(count, zip(*truth.T.tolist(), strict=True))
    runs = median_runs(CONTENDERS, corpus, repeats)
    print_header(
        f"{count:,} prompts, {len(truth):,} true pairs",
        *("", "CPU s", "Wall s", "Import s", "Peak MB", "Recall", "False pairs"),
        *("Speed against datasketch", "Speed against rensa"),
    )
    for contender, run in runs.items():
        recall = np.mean(run.labels[truth[:, 0]] == run.labels[truth[:, 1]])
        labels = run.labels.tolist()
        false_pairs = pairs_together(labels) - pairs_together(zip(labels, true_labels, strict=True))
        print_row(
            contender.name,
            *(f"{seconds:.2f}" for seconds in (run.cpu, run.wall, run.import_cpu)),
            f"{run.peak_megabytes:,.0f}",
            f"{recall:.3%}",
            f"{false_pairs:,}",
            *(f"{runs[peer].cpu / run.cpu:.2f}x" for peer in (DATASKETCH, RENSA)),
        )


def try_hard_shapes(counts: list[int], repeats: int, corpus: Path) -> None:
    print_header("Hard shapes, ours alone", "Shape", "Prompts", "CPU s", "Wall s", "Peak MB", "Clusters")
    for shape, count in itertools.product(HARD_SHAPES, counts):
        in_own_process(write_corpus, shape, count, corpus)
        run = median_runs([OURS], corpus, repeats)[OURS]
        print_row(
            shape.__name__.replace("_", " "),
            f"{count:,}",
            *(f"{seconds:.2f}" for seconds in (run.cpu, run.wall)),
            f"{run.peak_megabytes:,.0f}",
            f"{run.labels.max() + 1:,}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, nargs="*", default=[20_000, 200_000], help="sizes to compare at")
    parser.add_argument("--hard", type=int, nargs="*", default=[2_000, 20_000], help="sizes of the hard shapes")
    parser.add_argument("--repeats", type=int, default=1, help="runs of each; the median by CPU time is shown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder) / "corpus.parquet"
        for count in options.prompts:
            compare_with_peers(count, options.repeats, corpus)
        if options.hard:
            try_hard_shapes(options.hard, options.repeats, corpus)


if __name__ == "__main__":
    main()
