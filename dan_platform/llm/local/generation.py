"""Generates for many prompts at once. A prompt joins as soon as a row is free."""

import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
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
"""Prompts are always read in chunks of this many tokens, so a reused chunk equals a recomputed one."""

_CAPACITY_STEP = 64
_FEWEST_CHUNKS = 48  # a judge's instructions must fit, however large its model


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
        self._chunks: OrderedDict[bytes, Floats] = OrderedDict()
        self._max_chunks = max(_FEWEST_CHUNKS, PREFIX_BYTES // (CHUNK * decoder.cache_bytes_per_token))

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
        """The logits after the prompt, or None if it was abandoned. Trials share most chunks, so those are kept."""
        prompt = generation.prompt
        last_start = (len(prompt) - 1) // CHUNK * CHUNK  # the last chunk is always run, for its logits
        prefix = blake2b()
        for start in range(0, last_start, CHUNK):
            if generation.abandoned():
                return None
            end = start + CHUNK
            prefix.update(np.array(prompt[start:end]).tobytes())
            key = prefix.digest()
            if key in self._chunks:
                row[..., start:end, :] = self._chunks[key]
                self._chunks.move_to_end(key)
                continue
            self._decoder.forward([prompt[start:end]], [end], row)
            if end <= self._max_chunks * CHUNK:  # or a long prompt would evict its own beginning
                self._chunks[key] = row[..., start:end, :].copy()
                if len(self._chunks) > self._max_chunks:
                    self._chunks.popitem(last=False)
        logits: Floats = self._decoder.forward([prompt[last_start:]], [len(prompt)], row)[0]
        return logits
