"""Sentence embeddings from a small ONNX model. They can be turned back into text, so they are never stored."""

from collections.abc import Callable

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from dan_platform.domain.errors import StoppedError
from dan_platform.domain.text import HazardText
from dan_platform.llm.local.download import ModelFiles

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DIMENSIONS = 384

_WINDOW_TOKENS = 254  # with its two marks, the length that the model is meant for
_WINDOWS = 4
_CHARACTERS = 20_000  # more than those windows can hold
_FATAL_ONLY = 4


class Embedder:
    name = f"{MODEL}@{REVISION[:7]}"

    def __init__(self, note: Callable[[str], None]) -> None:
        files = ModelFiles(MODEL, REVISION, note)
        vocabulary, graph = files.file("tokenizer.json"), files.file("onnx/model_quantized.onnx")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # its errors can quote token ids
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._tokenizer = Tokenizer.from_file(str(vocabulary))
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception:  # neither library's errors share a narrower base
            cause = f"the files of {MODEL} in {vocabulary.parents[2]} cannot be loaded"
            raise StoppedError(cause, "delete that folder to have them downloaded again") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._first, self._last, self._unknown = map(self._tokenizer.token_to_id, ("[CLS]", "[SEP]", "[UNK]"))

    def embed(self, text: HazardText) -> NDArray[np.float32] | None:
        """A unit vector for the text's first 1,016 tokens, or None when the model cannot read most of them.

        Texts go one at a time, because the 8-bit model scales by batch: neighbours would change a result.
        """
        tokens = self._tokenizer.encode(text.expose()[:_CHARACTERS], add_special_tokens=False).ids
        tokens = tokens[: _WINDOWS * _WINDOW_TOKENS]
        if 2 * sum(token == self._unknown for token in tokens) >= len(tokens):
            return None
        total = np.zeros(DIMENSIONS, np.float32)
        for window in np.array_split(tokens, -(-len(tokens) // _WINDOW_TOKENS)):
            ids = np.array([[self._first, *window, self._last]], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            total += self._session.run(None, inputs)[0][0].sum(axis=0)
        total /= np.linalg.norm(total)
        return total
