"""Small Llama-style chat models, run on the CPU by onnxruntime."""
