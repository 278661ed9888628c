"""Selecting an adapter, converting a PEFT folder, and both on real llama.cpp servers."""

import json
import string

import gguf
import httpx
import numpy as np
import pytest

from equipoise.errors import InputError
from equipoise.spec.seats import Seat
from equipoise.tasks.local.convert import convert_lora
from equipoise.tasks.local.models import LocalFiles, local_files
from equipoise.tasks.local.server import llama_server
from equipoise.tasks.render.lora import select_lora
from tests.support import program


def seat(server, loras=("early", "late")):
    return Seat(model="base", base_url="http://127.0.0.1:9/v1", server=server, loras=list(loras))


def test_vllm_selects_by_model_name():
    assert [select_lora("s", seat("vllm"), lora) for lora in (None, "late")] == [{"model": "base"}, {"model": "late"}]


@pytest.mark.parametrize(("lora", "scales"), [(None, [0, 0]), ("early", [1, 0]), ("late", [0, 1])])
def test_llama_cpp_gets_every_scale_and_no_cache(lora, scales):
    listed = [{"id": 0, "scale": scales[0]}, {"id": 1, "scale": scales[1]}]
    assert select_lora("s", seat("llama.cpp"), lora) == {"lora": listed, "cache_prompt": False}


@pytest.mark.parametrize(
    ("faulty", "lora", "message"),
    [
        (seat("vllm"), "lat", 'Did you mean "late"'),
        (seat("ollama"), "late", 'set server = "vllm"'),
        (seat("llama.cpp", ["late", "late"]), "late", "stands twice"),
        (seat("vllm", ["base"]), "base", "is the seat's model"),
    ],
)
def test_an_adapter_that_cannot_be_selected_is_refused(faulty, lora, message):
    with pytest.raises(InputError, match=message):
        select_lora("s", faulty, lora)


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        raw = values.astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    head = json.dumps(header).encode()
    path.write_bytes(len(head).to_bytes(8, "little") + head + data)


def write_peft(folder, tensors, **config):
    folder.mkdir()
    named = {f"base_model.model.model.{name}": values for name, values in tensors.items()}
    write_safetensors(folder / "adapter_model.safetensors", named)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 8} | config))
    return folder


def write_model(folder, rng):
    """A Llama of two layers with random weights, which writes letters. Rows of 48 are too odd to quantise."""
    folder.mkdir()
    tokens = [*string.ascii_letters, "ab", "</s>"]
    layer = {f"self_attn.{module}_proj": (32, 32) for module in "qkvo"}
    layer |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
    layer |= {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    shapes = {f"model.layers.{at}.{name}": shape for at in range(2) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens": (len(tokens), 32), "model.norm": (32,), "lm_head": (len(tokens), 32)}
    weights = {f"{name}.weight": rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
    write_safetensors(folder / "model.safetensors", weights)
    config = {"model_type": "llama", "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 1, "max_position_embeddings": 512, "rms_norm_eps": 1e-5}
    config |= {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 1, "eos_token_id": len(tokens) - 1}
    pieces = {"type": "BPE", "vocab": {token: at for at, token in enumerate(tokens)}, "merges": ["a b"]}
    tokenizer = {"model": pieces, "pre_tokenizer": {"type": "ByteLevel"}, "added_tokens": []}
    for name, content in {"config": config, "tokenizer": tokenizer, "tokenizer_config": {}}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def write_base(path, architecture="llama"):
    """One layer of width 8, with two heads."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_head_count_kv(2)
    for module in ("attn_q", "attn_v"):
        writer.add_tensor(f"blk.0.{module}.weight", np.zeros((8, 6), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def small_tensors(inputs=6):
    parts = {"A": np.ones((4, inputs)), "B": np.arange(8).repeat(4).reshape(8, 4)}
    return {f"layers.0.self_attn.{module}_proj.lora_{part}.weight": parts[part] for module in "qv" for part in parts}


@pytest.mark.parametrize(("config", "alpha"), [({}, 8), ({"use_rslora": True}, 16)])
def test_conversion_interleaves_the_queries_and_keeps_the_scale(tmp_path, config, alpha):
    folder = write_peft(tmp_path / "peft", small_tensors(), **config)
    convert_lora(folder, write_base(tmp_path / "base.gguf"), tmp_path / "lora.gguf")
    made = gguf.GGUFReader(tmp_path / "lora.gguf")
    rows = {tensor.name: tensor.data[:, 0].tolist() for tensor in made.tensors}
    assert rows["blk.0.attn_q.weight.lora_b"] == [0, 2, 1, 3, 4, 6, 5, 7]
    assert rows["blk.0.attn_v.weight.lora_b"] == list(range(8))
    assert made.fields["adapter.lora.alpha"].contents() == alpha


@pytest.mark.parametrize(
    ("tensors", "config", "architecture", "message"),
    [
        (small_tensors(), {"use_dora": True}, "llama", "only a plain LoRA"),
        (small_tensors(), {"init_lora_weights": "pissa_niter_4"}, "llama", "only a plain LoRA"),
        (small_tensors(), {}, "qwen2", "only a Llama-architecture"),
        (small_tensors(inputs=5), {}, "llama", "does not fit the seat's model"),
        ({"norm.weight": np.ones(8)}, {}, "llama", "cannot be converted here"),
    ],
)
def test_an_adapter_that_would_convert_wrongly_is_refused(tmp_path, tensors, config, architecture, message):
    folder, base = write_peft(tmp_path / "peft", tensors, **config), write_base(tmp_path / "base.gguf", architecture)
    with pytest.raises(InputError, match=message):
        convert_lora(folder, base, tmp_path / "lora.gguf")


@pytest.mark.parametrize("server", ["xllamacpp", "llama-server"])
@pytest.mark.slow
def test_interleaved_arms_give_the_texts_that_each_gives_alone_on_a_real_server(tmp_path, server):
    if server == "llama-server":
        program(server)
    write_model(tmp_path / "model", rng := np.random.default_rng(0))
    for name in ("early", "late"):
        tensors = {
            f"layers.{layer}.self_attn.{module}_proj.lora_{part}.weight": rng.normal(0, 0.5, shape)
            for layer in range(2)
            for module in "kv"
            for part, shape in (("A", (4, 32)), ("B", (32, 4)))
        }
        write_peft(tmp_path / name, tensors)
    local = Seat(api="local", model="model", loras=["early", "late"])
    files = local_files("s", local, tmp_path)

    def ask(url, fields):
        body = {"prompt": "DescribeARiver", "temperature": 0, "max_tokens": 8}
        reply = httpx.post(f"{url}/completions", json=body | fields, timeout=300, trust_env=False)
        return reply.json()["choices"][0]["text"]

    alone = {}
    for arm, loras in ((None, []), ("early", files.loras[:1]), ("late", files.loras[1:])):
        with llama_server(LocalFiles(files.model, loras), "alone", 512, 1, server) as (url, _):
            alone[arm] = ask(url, {})
    assert len(set(alone.values())) == 3
    order = [None, "early", "late", None, "late", "early", None]
    with llama_server(files, "together", 512, 1, server) as (url, served_by):
        assert served_by == server
        assert [ask(url, select_lora("s", local, arm)) for arm in order] == [alone[arm] for arm in order]
