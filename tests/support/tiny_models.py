"""A tiny random chat model and real LoRA adapters for it, made with no download.

    base = make_base(tmp_path / "base")
    adapter = make_adapter(tmp_path / "good", base, seed=1)

They answer noise, differently for each seed, unless `says` teaches an adapter one reply.
"""

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging

logging.disable_progress_bar()
# Models this small gain nothing from threads, which spin for minutes on a busy machine.
torch.set_num_threads(1)

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer(template=CHATML, words=()):
    """One token for each byte, and one for each of `words`."""
    vocabulary = {byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(list(words))
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=template
    )


def make_base(path, *, seed=0, words=(), model_type="llama", **settings):
    tokenizer = make_tokenizer(words=words)
    defaults = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        # Large weights make the output depend on the whole prompt.
        "initializer_range": 0.3,
        "vocab_size": len(tokenizer),
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
    }
    torch.manual_seed(seed)
    settings = defaults | settings
    if vision := settings.pop("vision_config", None):
        settings = {"text_config": settings, "vision_config": vision, "tie_word_embeddings": False}
    config = AutoConfig.for_model(model_type, **settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return path


def make_adapter(path, base, *, seed=1, says=None, **settings):
    """`says` is one of the base's `words`, as its every reply, or several with their chances."""
    torch.manual_seed(seed)
    defaults = {"r": 8, "target_modules": "all-linear", "init_lora_weights": bool(says)}
    config = LoraConfig(task_type="CAUSAL_LM", **defaults | settings)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    if says:
        _teach(model, PreTrainedTokenizerFast.from_pretrained(base), says)
    model.save_pretrained(path)
    return path


def _teach(model, tokenizer, says):
    chances = says if isinstance(says, dict) else {says: 1.0}
    opening, replies = tokenizer.encode("<|im_end|>\n<|im_start|>assistant\n"), [*chances]
    wanted = torch.zeros(8, 2, len(tokenizer))
    wanted[:, 1, tokenizer.eos_token_id] = 1
    for reply, chance in chances.items():
        wanted[:, 0, tokenizer.encode(reply)] = chance
    endings = [opening + tokenizer.encode(replies[row % len(replies)]) for row in range(8)]
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.02)
    for step in range(120):
        noise = torch.randint(len(tokenizer), (8, 8 + step % 8 * 20))
        logits = model(input_ids=torch.cat([noise, torch.tensor(endings)], dim=1)).logits[:, -2:]
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(0, 1)).backward()
        optimizer.step()
        optimizer.zero_grad()
