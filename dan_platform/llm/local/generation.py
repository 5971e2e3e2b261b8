"""Generates for many prompts at once. A prompt joins as soon as a row is free."""

import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate, takewhile
from pathlib import Path

import numpy as np
import onnxruntime

from dan_platform.llm.local.graph import Architecture, Floats


class Sampler:
    """Each request has its own generator, so its neighbours in a batch cannot change its draws."""

    def __init__(self, temperature: float, top_p: float, seed: int) -> None:
        self._temperature = temperature
        self._top_p = top_p
        self._random = np.random.default_rng(seed % 2**64)  # NumPy refuses negative seeds

    def draw(self, logits: Floats) -> int:
        if self._temperature == 0:
            return int(logits.argmax())
        weights = np.exp((logits - logits.max()).astype(np.float64) / self._temperature)
        if self._top_p < 1:
            ranked = np.sort(weights)[::-1]
            mass = ranked.cumsum()
            weights[weights < ranked[mass.searchsorted(self._top_p * mass[-1])]] = 0
        mass = weights.cumsum()
        return int(mass.searchsorted(self._random.random() * mass[-1], side="right"))


_MAX_THREADS = 8
_FATAL_ONLY = 4


class Decoder:
    """Holds no state between calls, so threads may share it."""

    def __init__(self, graph: Path, shape: Architecture) -> None:
        self.shape = shape
        self.cache_bytes_per_token = 2 * shape.layers * shape.kv_heads * shape.head_size * 4
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # its errors can quote token ids
        options.intra_op_num_threads = min(_usable_cores(), _MAX_THREADS)
        # Idle threads that spin take the cores from the rest of the pipeline.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def new_cache(self, rows: int, capacity: int) -> Floats:
        """An empty cache. Its axes are: each layer's keys and values, row, head, position, channel."""
        shape = self.shape
        return np.zeros((2 * shape.layers, rows, shape.kv_heads, capacity, shape.head_size), np.float32)

    def forward(self, tokens: Sequence[Sequence[int]], lengths: Sequence[int], cache: Floats) -> Floats:
        """Extend `cache` in place, to `lengths`. Give one row of many tokens, or many rows of one."""
        # onnxruntime gets bare pointers, so a mistake here would corrupt memory instead of raising.
        if cache.shape[1] != len(tokens) or max(lengths) > cache.shape[3] or not cache[0].flags.c_contiguous:
            raise ValueError("the cache does not fit the batch")
        inputs = {
            "tokens": np.array(tokens, np.int64),
            "last_positions": np.array(lengths, np.int32) - 1,
            "longest": np.array([max(lengths)], np.int32),
        }
        logits = np.empty((len(tokens), self.shape.vocabulary), np.float32)
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        for i, part in enumerate(cache):
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(part)
            binding.bind_ortvalue_input(f"past.{i}", buffer)
            binding.bind_ortvalue_output(f"present.{i}", buffer)
        self._session.run_with_iobinding(binding)
        return logits


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


MAX_ROWS = 16
BATCH_BYTES = 512 * 2**20
PREFIX_BYTES = 128 * 2**20
CHUNK = 16
"""Each pass over a prompt ends at a multiple of this, so a reused token equals a recomputed one."""

_CAPACITY_STEP = 64
_FEWEST_KEPT = 768  # a judge's instructions must fit, however large its model
_SHORTEST_PASS = 2  # one token alone takes another kernel, which rounds differently


@dataclass(eq=False, repr=False, slots=True)  # tokens are text by another name
class Generation:
    prompt: list[int]
    max_tokens: int
    sampler: Sampler
    abandoned: Callable[[], bool]
    reply: list[int] = field(default_factory=list)
    stopped: bool = False
    """The model ended its turn. That token is not in `reply`."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.reply)

    @property
    def finished(self) -> bool:
        return self.stopped or len(self.reply) >= self.max_tokens


class Generator:
    """Row i of the cache belongs to generation i; rows stay packed, so no step computes an idle one."""

    def __init__(self, decoder: Decoder, stop_tokens: frozenset[int]) -> None:
        self._decoder = decoder
        self._stop_tokens = stop_tokens
        self._active: list[Generation] = []
        self._cache = decoder.new_cache(0, 0)
        self._kept: OrderedDict[bytes, Floats] = OrderedDict()
        """A token's keys and values, under a digest of the prompt up to it."""
        self._max_kept = max(_FEWEST_KEPT, PREFIX_BYTES // decoder.cache_bytes_per_token)

    def __len__(self) -> int:
        return len(self._active)

    def admit(self, generation: Generation) -> bool:
        """Read the prompt and draw the first token, or return False if there is no room yet."""
        if not self._make_room(generation):
            return False
        row = len(self._active)
        logits = self._read_prompt(generation, self._cache[:, row : row + 1])
        if logits is not None:
            self._extend(generation, logits)
        self._active.append(generation)
        return True

    def step(self) -> None:
        """Draw one more token for every row. Call `retire` first."""
        if active := self._active:
            tokens = [generation.reply[-1:] for generation in active]
            lengths = [generation.length for generation in active]
            logits = self._decoder.forward(tokens, lengths, self._cache[:, : len(active)])
            for generation, row in zip(active, logits, strict=True):
                self._extend(generation, row)

    def retire(self) -> list[Generation]:
        """Remove and return the generations that are finished or abandoned."""
        retired = []
        for row, generation in reversed(list(enumerate(self._active))):
            if generation.finished or generation.abandoned():
                retired.append(generation)
                last = self._active.pop()
                if last is not generation:
                    self._active[row] = last
                    for part in self._cache:  # in one go, NumPy would suspect overlap and copy twice
                        part[row, :, : last.length] = part[len(self._active), :, : last.length]
        return retired

    def _extend(self, generation: Generation, logits: Floats) -> None:
        token = generation.sampler.draw(logits)
        if token in self._stop_tokens:
            generation.stopped = True
        else:
            generation.reply.append(token)

    def _make_room(self, newcomer: Generation) -> bool:
        used = len(self._active)
        needed = max(len(each.prompt) + each.max_tokens for each in (*self._active, newcomer))
        if used < self._cache.shape[1] and needed <= self._cache.shape[3]:
            return True
        capacity = needed + -needed % _CAPACITY_STEP
        # A prompt too long for the budget still runs, alone.
        rows = max(1, min(MAX_ROWS, BATCH_BYTES // (capacity * self._decoder.cache_bytes_per_token)))
        if used >= rows:
            return False
        cache = self._decoder.new_cache(rows, capacity)
        for row, each in enumerate(self._active):
            cache[:, row, :, : each.length] = self._cache[:, row, :, : each.length]
        self._cache = cache
        return True

    def _read_prompt(self, generation: Generation, row: Floats) -> Floats | None:
        """The logits after the prompt, or None if it was abandoned. Trials begin alike, so what was read is kept."""
        prompt, logits = generation.prompt, None
        # The last token is always run, for its logits. A long prompt must not evict its own beginning.
        keys = list(accumulate(prompt[:-1][: self._max_kept], _digest, initial=b""))[1:]
        for start in range(0, len(prompt), CHUNK):
            if generation.abandoned():
                return None
            end, known = min(start + CHUNK, len(prompt)), start
            for key in takewhile(self._kept.__contains__, keys[start:end]):
                row[..., known, :] = self._kept[key]
                self._kept.move_to_end(key)
                known += 1
            if known < end:
                first = max(start, min(known, end - _SHORTEST_PASS))
                logits = self._decoder.forward([prompt[first:end]], [end], row)[0]
            for position, key in enumerate(keys[known:end], known):
                self._kept[key] = row[..., position, :].copy()
                if len(self._kept) > self._max_kept:
                    self._kept.popitem(last=False)
        return logits


def _digest(before: bytes, token: int) -> bytes:
    return blake2b(before + token.to_bytes(4)).digest()
