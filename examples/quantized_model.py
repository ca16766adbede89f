"""A language model with 4-bit weights: compressed-tensors quantises it, and QuantizedLinear takes each layer's place.

It must generate the tokens of the same model with dequantised weights. Unless it is small, it downloads SmolLM2.
"""

import argparse
import copy
from typing import Any

import torch
import transformers
from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
from compressed_tensors.quantization import QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams

import evtc.nn

MODEL, QUESTION = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France, and what is it known for?"
GROUP_SIZE = 32
SCHEME = QuantizationScheme(
    targets=["Linear"], weights={"num_bits": 4, "strategy": "group", "group_size": GROUP_SIZE, "symmetric": False}
)


def checkpoint_of(weight: torch.Tensor) -> dict[str, torch.Tensor]:
    scale, zero = calculate_qparams(*weight.unflatten(1, (-1, GROUP_SIZE)).aminmax(dim=-1), SCHEME.weights)
    return dict(Compressor.compress({"weight": weight, "weight_scale": scale, "weight_zero_point": zero}, SCHEME))


def quantised_and_dequantised(model: Any) -> tuple[Any, Any]:
    quantised = copy.deepcopy(model)
    for name, linear in model.named_modules():
        if isinstance(linear, torch.nn.Linear) and name != "lm_head":
            tensors = checkpoint_of(linear.weight.data)
            layer = evtc.nn.QuantizedLinear(tensors, "compressed-tensors", group_size=GROUP_SIZE, dtype=model.dtype)
            quantised.set_submodule(name, layer)
            linear.weight.data = Compressor.decompress(tensors, SCHEME)["weight"]
    return quantised, model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--dtype", default="float16", choices=["float16", "bfloat16", "float32"])
    arguments = parser.parse_args()

    torch.manual_seed(0)
    if arguments.small:
        sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, vocab_size=50, initializer_range=0.2))
        prompt, count, spell = torch.randint(50, (1, 5)), 8, str
    else:
        model, tokenizer = (
            kind.from_pretrained(MODEL) for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
        )
        chat = tokenizer.apply_chat_template([{"role": "user", "content": QUESTION}], add_generation_prompt=True)
        prompt, count, spell = torch.tensor([chat["input_ids"]]), 32, tokenizer.decode

    models = quantised_and_dequantised(model.to(getattr(torch, arguments.dtype)).eval())
    print(models[0].model.layers[0].mlp.down_proj.program, end="\n\n")
    settings = {"do_sample": False, "min_new_tokens": count, "max_new_tokens": count}
    ours, theirs = (
        each.to(arguments.device).generate(prompt.to(arguments.device), **settings)[0, -count:].tolist()
        for each in models
    )
    print(spell(ours))
    assert ours == theirs, f"but with dequantised weights: {spell(theirs)}"
    print("agrees with PyTorch")


if __name__ == "__main__":
    main()
