"""Converts a Llama or dense Granite model, or a PEFT adapter for a Llama, to GGUF. It needs numpy, and no torch."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from equipoise.errors import InputError

# A ChatML template that ignores tools would drop them silently, so they are listed in a system message.
TOOLS_PREAMBLE = (
    "{%- if tools %}<|im_start|>system\nYou can call these functions:\n"
    "{%- for tool in tools %}\n{{ '\\n' + (tool | tojson) }}{% endfor %}"
    '{{ \'\\nReply with <tool_call>\\n{"name": <function>, "arguments": <object>}\\n</tool_call><|im_end|>\\n\' }}'
    # llama.cpp lets free text come before a required call, and a small model needs an example to get to the call.
    "{{ '<|im_start|>user\\nCall example.<|im_end|>\\n<|im_start|>assistant\\n<tool_call>\\n"
    '{"name": "example", "arguments": {}}\\n</tool_call><|im_end|>\\n\' }}'
    "{%- for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + (message.content or '') }}"
    "{%- for call in message.tool_calls or [] %}"
    '{{ \'<tool_call>\\n{"name": "\' + call.function.name + \'", "arguments": \' '
    "+ (call.function.arguments | tojson) + '}\\n</tool_call>' }}{% endfor %}"
    "{{ '<|im_end|>\\n' }}{% endfor %}"
    "{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}{% else %}"
)
WEIGHTS = {
    "q4_0": (gguf.LlamaFileType.MOSTLY_Q4_0, gguf.GGMLQuantizationType.Q4_0),
    "q8_0": (gguf.LlamaFileType.MOSTLY_Q8_0, gguf.GGMLQuantizationType.Q8_0),
    "f16": (gguf.LlamaFileType.MOSTLY_F16, gguf.GGMLQuantizationType.F16),
    "f32": (gguf.LlamaFileType.ALL_F32, gguf.GGMLQuantizationType.F32),
}


def _json(path: Path) -> Any:
    """Return a model's JSON file, and raise InputError if it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(
            f"{path}: this file is missing or damaged. Save the model again, or name a GGUF file."
        ) from None


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield the name and the values of each tensor in a folder's safetensors files."""
    files = sorted(folder.glob("*.safetensors"))
    if not files:
        raise InputError(f"{folder}: there is no .safetensors file. Save the weights in that format.")
    for file in files:
        raw = np.memmap(file, np.uint8, "r")
        start = 8 + int(raw[:8].view("<u8")[0])
        for name, entry in json.loads(bytes(raw[8:start])).items():
            if name == "__metadata__" or name.endswith("rotary_emb.inv_freq"):
                continue
            data = raw[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
            if entry["dtype"] == "BF16":
                values = (data.view("<u2").astype(np.uint32) << 16).view(np.float32)
            else:
                values = data.view({"F32": "<f4", "F16": "<f2"}[entry["dtype"]]).astype(np.float32)
            yield name, np.asarray(values).reshape(entry["shape"])


def _rotary_order(name: str, values: NDArray[np.float32], heads: tuple[int, int]) -> NDArray[np.float32]:
    """Reorder query and key weights for llama.cpp, which interleaves the two halves of each head."""
    count = heads[0] if "q_proj" in name else heads[1] if "k_proj" in name else None
    return (
        values if count is None else values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    )


def _write(writer: gguf.GGUFWriter) -> None:
    """Write a GGUF file whole, and close it."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _architecture(config: dict[str, Any]) -> str | None:
    """Return llama.cpp's name for a model's architecture. Granite without experts or Mamba is a Llama with scales."""
    if config.get("model_type") == "llama":
        return "llama"
    is_dense = not config.get("num_local_experts") and set(config.get("layer_types") or ()) == {"attention"}
    is_rotary = config.get("position_embedding_type") == "rope"
    return "granite" if config.get("model_type") == "granitemoehybrid" and is_dense and is_rotary else None


def _llama_tensors(folder: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield a model's tensors under Llama's names. Granite holds the gate and the up projection in one matrix."""
    for name, values in _tensors(folder):
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), np.split(values, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), values


def convert_model(folder: Path, target: Path, *, weights: str) -> None:
    config = _json(folder / "config.json")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    architecture = _architecture(config)
    if architecture is None or rope.get("rope_type", rope.get("type", "default")) != "default":
        raise InputError(
            f"{folder}: only a Llama-architecture or dense Granite 4 model without rope scaling is converted. "
            "Name a GGUF file."
        )
    heads = config["num_attention_heads"], config.get("num_key_value_heads") or config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads[0]
    writer = gguf.GGUFWriter(target, architecture, use_temp_file=True)
    file_type, matrix_type = WEIGHTS[weights]
    writer.add_file_type(file_type)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads[0])
    writer.add_head_count_kv(heads[1])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(float(config.get("rope_theta") or rope.get("rope_theta", 10_000)))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if architecture == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in _llama_tensors(folder):
        if values.ndim != 2:
            writer.add_tensor(_gguf_name(names, name, folder), values)
            continue
        # Quantising takes whole blocks of a row.
        kind = gguf.GGMLQuantizationType.F16 if values.shape[1] % gguf.GGML_QUANT_SIZES[matrix_type][0] else matrix_type
        stored = gguf.quantize(_rotary_order(name, values, heads), kind)
        writer.add_tensor(_gguf_name(names, name, folder), stored, raw_dtype=kind)
    _write(writer)


def _gguf_name(names: gguf.TensorNameMap, name: str, folder: Path) -> str:
    """Return llama.cpp's name for a tensor, and raise InputError if it has none."""
    gguf_name = names.get_name(name, try_suffixes=(".weight",))
    if gguf_name is None:
        raise InputError(
            f"{folder}: the tensor {name} cannot be converted here. Convert it with llama.cpp's own script."
        )
    return gguf_name


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer, settings = _json(folder / "tokenizer.json"), _json(folder / "tokenizer_config.json")
    splitting = json.dumps(tokenizer.get("pre_tokenizer"))
    if tokenizer["model"].get("type") != "BPE" or "ByteLevel" not in splitting:
        raise InputError(f"{folder}: only a byte-level BPE tokenizer is converted. Name a GGUF file.")
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = (
            added["content"],
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED,
        )
    listed = [tokens.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    by_pattern = "dbrx" if _architecture(config) == "granite" else "llama-bpe"
    writer.add_tokenizer_pre("smollm" if "Digits" in splitting else by_pattern if "Split" in splitting else "gpt-2")
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(int(np.ravel(config["eos_token_id"])[-1]))
    writer.add_add_bos_token(bool(settings.get("add_bos_token")))
    template_file = folder / "chat_template.jinja"
    template = template_file.read_text(encoding="utf-8") if template_file.exists() else settings.get("chat_template")
    if isinstance(template, str):
        toolless = "<|im_start|>" in template and "tools" not in template
        writer.add_chat_template(TOOLS_PREAMBLE + template + "{% endif %}" if toolless else template)


def convert_lora(folder: Path, base: Path, target: Path) -> None:
    """Convert a PEFT adapter to GGUF. `base` is the GGUF file of the model that the adapter was trained on."""
    config = _json(folder / "adapter_config.json")
    variants = ("use_dora", "rank_pattern", "alpha_pattern", "layer_replication", "alora_invocation_tokens")
    # These ways to start training change the base's own weights, which the folder does not hold.
    rebased = str(config.get("init_lora_weights")).startswith(("pissa", "olora", "corda", "loftq"))
    if config.get("peft_type") != "LORA" or rebased or any(config.get(key) for key in variants):
        raise InputError(f"{folder}: only a plain LoRA adapter is converted. Convert it with llama.cpp's own script.")
    reader = gguf.GGUFReader(base)
    fields, shapes = reader.fields, {tensor.name: tensor.shape.tolist() for tensor in reader.tensors}
    if "llama.block_count" not in fields:
        raise InputError(f"{folder}: only a Llama-architecture model's adapter is converted. Name a GGUF file.")
    layers, *heads = (
        int(fields[f"llama.{key}"].contents())
        for key in ("block_count", "attention.head_count", "attention.head_count_kv")
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    # llama.cpp divides alpha by the rank, where rank-stabilised LoRA divides by its root.
    writer.add_float32(
        gguf.Keys.Adapter.LORA_ALPHA,
        config["lora_alpha"] * (config["r"] ** 0.5 if config.get("use_rslora") else 1),
    )
    for name, values in _tensors(folder):
        match = re.fullmatch(r"base_model\.model\.(.+)\.lora_([AB])\.weight", name)
        module = _gguf_name(names, f"{match[1]}.weight" if match else name, folder)
        # GGUF lists a matrix's inputs first. A takes the module's inputs, and B gives its outputs.
        if not match or module not in shapes or shapes[module][match[2] == "B"] != values.shape[match[2] == "A"]:
            raise InputError(f"{folder}: {name} does not fit the seat's model. Name the model that it was trained on.")
        ordered = _rotary_order(name, values, (heads[0], heads[1])) if match[2] == "B" else values
        writer.add_tensor(f"{module}.lora_{match[2].lower()}", ordered)
    _write(writer)
