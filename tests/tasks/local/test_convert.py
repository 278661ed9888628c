"""Converting a dense Granite model, on a tiny made-up one."""

import json

import gguf
import numpy as np
import pytest

from equipoise.errors import InputError
from equipoise.tasks.local.convert import convert_model
from tests.tasks.render.test_lora import write_safetensors

GRANITE = {
    "model_type": "granitemoehybrid",
    "layer_types": ["attention"],
    "position_embedding_type": "rope",
    **dict.fromkeys(["num_hidden_layers", "num_attention_heads", "vocab_size"], 1),
    **dict.fromkeys(["hidden_size", "shared_intermediate_size", "max_position_embeddings"], 2),
    **dict.fromkeys(["num_local_experts", "bos_token_id", "eos_token_id"], 0),
    "rms_norm_eps": 1e-5,
    "attention_multiplier": 0.5,
    "embedding_multiplier": 12,
    "residual_multiplier": 0.25,
    "logits_scaling": 4,
}


def converted(folder, **changes):
    model = {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}
    tokenizer = {"model": model, "added_tokens": [], "pre_tokenizer": ["Split", "ByteLevel"]}
    for name, content in {"config": GRANITE | changes, "tokenizer": tokenizer, "tokenizer_config": {}}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    gate_and_up = {"model.layers.0.shared_mlp.input_linear.weight": np.arange(8).reshape(4, 2)}
    write_safetensors(folder / "model.safetensors", gate_and_up)
    convert_model(folder, folder / "model.gguf", weights="f32")
    return gguf.GGUFReader(folder / "model.gguf")


def test_granite_keeps_its_scales_and_its_gate_comes_first(tmp_path):
    made = converted(tmp_path)
    scales = "attention.scale", "embedding_scale", "residual_scale", "logit_scale"
    assert [made.fields[f"granite.{scale}"].contents() for scale in scales] == [0.5, 12, 0.25, 4]
    assert {tensor.name: tensor.data.tolist() for tensor in made.tensors} == {
        "blk.0.ffn_gate.weight": [[0, 1], [2, 3]],
        "blk.0.ffn_up.weight": [[4, 5], [6, 7]],
    }


@pytest.mark.parametrize(
    "changes", [{"layer_types": ["mamba"]}, {"num_local_experts": 8}, {"position_embedding_type": "nope"}]
)
def test_a_granite_that_is_no_dense_transformer_is_refused(tmp_path, changes):
    with pytest.raises(InputError, match="Name a GGUF file"):
        converted(tmp_path, **changes)
