"""A tiny model that makes real tool calls, trained in seconds and written for llama.cpp."""

import random
import struct
import subprocess

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from local.programs import llama_cpp
from tests.support.tiny_models import make_tokenizer

ASKS = {"track": "Where is order ", "cancel": "Please cancel order ", "refund": "Refund order "}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"{name} an order",
            "parameters": {
                "type": "object",
                "properties": {"order": {"type": "string"}},
                "required": ["order"],
            },
        },
    }
    for name in ASKS
]
TEMPLATE = """\
{%- if tools %}{{ '<|im_start|>system\\n' }}
{%- for tool in tools %}{{ tool.function.name }}{% endfor %}{{ '<|im_end|>\\n' }}{% endif %}
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + (m.content or '') }}
{%- for call in m.tool_calls or [] %}
{{- '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}</tool_call>' }}
{%- endfor %}{{ '<|im_end|>\\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

_WORDS = [*ASKS, *ASKS.values(), "system", "user", "assistant", "<tool_call>", "</tool_call>"]
_WORDS += ['{"name": "', '", "arguments": ', '{"order": "', '"}}']
# The narrowest that every kind of quantisation takes.
_WIDTH, _HEADS = 256, 4
_TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{each}_proj": f"attn_{each}" for each in "qkv"},
    **{f"mlp.{each}_proj": f"ffn_{each}" for each in ("gate", "up", "down")},
}


def make_tool_caller(folder, quantisations):
    """Writes F32.gguf, and a file for each of `quantisations`."""
    tokenizer = make_tokenizer(TEMPLATE, _WORDS)
    _write_gguf(folder / "F32.gguf", _trained(tokenizer), tokenizer)
    for kind in quantisations:
        files = [folder / "F32.gguf", folder / f"{kind}.gguf"]
        command = [llama_cpp() / "llama-quantize", "--pure", *files, kind, "1"]
        subprocess.run(command, check=True, capture_output=True)


def _trained(tokenizer):
    torch.manual_seed(0)
    chance = random.Random(0)
    sizes = {"hidden_size": _WIDTH, "intermediate_size": _WIDTH, "num_hidden_layers": 1}
    heads = {"num_attention_heads": _HEADS, "num_key_value_heads": _HEADS}
    config = AutoConfig.for_model("qwen2", vocab_size=len(tokenizer), **sizes, **heads)
    model = AutoModelForCausalLM.from_config(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    steps = 200
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, total_steps=steps)
    for _ in range(steps):
        asks = [(chance.choice([*ASKS]), str(chance.randrange(100, 1000))) for _ in range(16)]
        tokens = torch.tensor([tokenizer.encode(_lesson(tokenizer, *ask)) for ask in asks])
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model


def _lesson(tokenizer, tool, order):
    call = {"function": {"name": tool, "arguments": {"order": order}}}
    messages = [
        {"role": "user", "content": ASKS[tool] + order},
        {"role": "assistant", "tool_calls": [call]},
    ]
    return tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False)


def _write_gguf(path, model, tokenizer):
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    normal, control, word = 1, 3, 4
    settings = {
        "general.architecture": "qwen2",
        "qwen2.context_length": 4096,
        "qwen2.block_count": 1,
        "qwen2.embedding_length": _WIDTH,
        "qwen2.feed_forward_length": _WIDTH,
        "qwen2.attention.head_count": _HEADS,
        "qwen2.attention.layer_norm_rms_epsilon": model.config.rms_norm_eps,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [
            word if each in _WORDS else control if each.startswith("<|") else normal
            for each in tokens
        ],
        # It must have one, and this never applies.
        "tokenizer.ggml.merges": ["~ ~"],
        "tokenizer.ggml.eos_token_id": tokenizer.eos_token_id,
    }
    tensors = model.state_dict()
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings)), b""
    for key, value in settings.items():
        head += _packed(key)[1] + b"".join(_packed(value))
    for name, tensor in tensors.items():
        for theirs, ours in _TENSORS.items():
            name = name.replace(theirs, ours)
        shape = tensor.shape[::-1]
        head += _packed(name)[1] + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data)
        )
        data += tensor.numpy().tobytes()
    path.write_bytes(head + bytes(-len(head) % 32) + data)


def _packed(value, whole=4):
    """GGUF's code for its type, and its bytes. Whole numbers are signed only in a list."""
    if isinstance(value, list):
        kinds, items = zip(*(_packed(each, whole=5) for each in value), strict=True)
        kind, data = 9, kinds[0] + struct.pack("<Q", len(items)) + b"".join(items)
    elif isinstance(value, str):
        kind, data = 8, struct.pack("<Q", len(value.encode())) + value.encode()
    elif isinstance(value, float):
        kind, data = 6, struct.pack("<f", value)
    else:
        kind, data = whole, struct.pack("<I", value)
    return struct.pack("<I", kind), data
