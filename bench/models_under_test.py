"""The models of bench/models.py. They are built from configurations, with the same random weights in every process."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

INFERENCE, TRAINING = "inference", "training"
TRAINING_STEPS = 50
_BATCHES_OF_IMAGES = 8


@dataclass(frozen=True)
class Setting:
    device: str
    is_toy: bool
    trains: bool
    dropout: float = 0
    uses_liger: bool = False

    @property
    def learning_rate(self) -> float:
        """Enough to show a wrong gradient, and too low to magnify roundings."""
        return 2e-3 if self.is_toy else 1e-4


class Built(NamedTuple):
    module: torch.nn.Module
    function: Callable[..., torch.Tensor]  # to be compiled. It returns the loss, or the logits of images
    batches: list[tuple[torch.Tensor, ...]]
    learning_rate: float


def _uneven(count: int, shape: tuple[int, ...]) -> torch.Tensor:
    """Words or classes as unevenly frequent as a language's, which gives a model something to learn."""
    drawn: torch.Tensor = count ** torch.rand(shape) - 1
    return drawn.long()


def _causal_attention(
    module: Any, q: Any, k: Any, v: Any, mask: Any, dropout: float = 0, scaling: float | None = None, **_: Any
) -> tuple[Any, None]:
    attended = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, dropout_p=dropout, is_causal=True, scale=scaling, enable_gqa=q.shape[1] != k.shape[1]
    )
    return attended.transpose(1, 2), None


@dataclass(frozen=True)
class Text:
    """A model of transformers, in bf16."""

    family: str
    tokens: tuple[int, int]
    full: dict[str, Any]
    toy: dict[str, Any]
    head: str = "CausalLM"
    attention: str | None = None

    def build(self, setting: Setting) -> Built:
        import transformers

        # When traced, the default attention builds a mask, which rules out the fastest attention kernels.
        transformers.AttentionInterface.register("causal", _causal_attention)
        sizes = self.full | self.toy if setting.is_toy else self.full
        config = transformers.AutoConfig.for_model(self.family, **sizes, bos_token_id=1, eos_token_id=1)
        rates = [name for name in config.to_dict() if "dropout" in name or "pdrop" in name]
        config.update({"use_cache": False, **dict.fromkeys(rates, setting.dropout)})
        maker = getattr(transformers, f"AutoModelFor{self.head}")
        if setting.uses_liger:
            maker = importlib.import_module("liger_kernel.transformers").AutoLigerKernelForCausalLM
        model = maker.from_config(config, attn_implementation=self.attention).bfloat16().train(setting.trains)
        model.loss_type = "ForCausalLM"  # the default, but left unsaid it logs a warning, which breaks the graph
        shape = (2, 16) if setting.is_toy else self.tokens
        texts = [_uneven(config.vocab_size, shape) for _ in range(TRAINING_STEPS if setting.trains else 1)]
        batches = [(text, text.clone() if setting.trains else self._own_choices(model, text)) for text in texts]
        extra = {"skip_logits": True} if setting.uses_liger else {}

        def loss(text: torch.Tensor, labels: torch.Tensor) -> Any:
            if self.head == "CausalLM":
                return model(text, labels=labels, **extra).loss
            # The other heads' own losses are in bf16, which is too coarse to compare.
            return torch.nn.functional.cross_entropy(self._logits(model, text).float().flatten(0, 1), labels.flatten())

        return Built(model, loss, [*batches], setting.learning_rate)

    def _logits(self, model: Any, text: torch.Tensor) -> Any:
        return model(text, **({"decoder_input_ids": text.roll(1, -1)} if self.head == "Seq2SeqLM" else {})).logits

    def _own_choices(self, model: Any, text: torch.Tensor) -> torch.Tensor:
        """As labels. With any others, a wrong untrained model would have much the same loss as a right one."""
        with torch.no_grad():
            choices: torch.Tensor = self._logits(model, text).argmax(-1)
        return choices.roll(1, -1) if self.head == "CausalLM" else choices


@dataclass(frozen=True)
class Images:
    """A classifier of timm or torchvision, channels last: in f16 for inference, and in bf16 for training."""

    name: str
    count: int
    toy: dict[str, Any]
    library: str = "timm"

    def _create(self, is_toy: bool) -> Any:
        if self.library == "timm":
            settings = {"model_name": self.name, "drop_path_rate": 0.0, **(self.toy if is_toy else {})}
            return importlib.import_module("timm").create_model(**settings)
        resnet = importlib.import_module("torchvision.models.resnet")
        return resnet.ResNet(resnet.Bottleneck, **self.toy) if is_toy else getattr(resnet, self.name)()

    def build(self, setting: Setting) -> Built:
        model, dtype = self._create(setting.is_toy), torch.bfloat16 if setting.trains else torch.half
        # With fewer pixels or images, or at the full rate, a toy's batch statistics would magnify roundings.
        has_statistics = setting.trains and any(isinstance(each, torch.nn.BatchNorm2d) for each in model.modules())
        rate = setting.learning_rate / (2 if setting.is_toy and has_statistics else 1)
        side = self.toy.get("img_size", 64)
        shape = (32 if has_statistics else 8, 3, side, side) if setting.is_toy else (self.count, 3, 224, 224)
        # So would a loss near 0, which a toy reaches by learning repeated images by heart.
        batches = TRAINING_STEPS if setting.is_toy else _BATCHES_OF_IMAGES
        pictures = [torch.randn(shape) for _ in range(batches if setting.trains else 1)]
        _settle_norms(model, pictures[0][:16])
        model = model.train(setting.trains).to(dtype=dtype, memory_format=torch.channels_last)
        pictures = [each.to(dtype=dtype, memory_format=torch.channels_last) for each in pictures]
        if not setting.trains:
            return Built(model, model, [(each,) for each in pictures], rate)

        def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.cross_entropy(model(images).float(), labels)

        return Built(model, loss, [(each, _uneven(1000, shape[:1])) for each in pictures], rate)


def _settle_norms(model: Any, images: torch.Tensor) -> None:
    """As training leaves them. Small residual branches keep rounding errors from growing with depth."""
    with torch.no_grad():
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.5, 1.5).mul_(0.2 if name.endswith("bn3") else 1)
                module.bias.normal_(0, 0.1)
                module.momentum = 1.0
            elif name.endswith(("head", "head.fc")) and isinstance(module, torch.nn.Linear):
                module.weight.normal_(0, 0.02)  # some start at 0, which would hide all the layers before
            elif isinstance(getattr(module, "gamma", None), torch.Tensor):
                module.gamma.fill_(0.2)  # and a branch's scale starts near 0
        model(images)  # sets the running statistics


@dataclass(frozen=True)
class Model:
    source: Text | Images
    targets: dict[str, float] = field(default_factory=lambda: {INFERENCE: 1.0, TRAINING: 1.0})  # speed, by pass
    contenders: tuple[str, ...] = ("evtc-reduce-overhead", "reduce-overhead")

    def build(self, setting: Setting) -> Built:
        torch.manual_seed(0)
        with torch.device(setting.device):
            return self.source.build(setting)


def _layers(count: int, size: int, width: int, heads: int, words: int, **others: Any) -> dict[str, Any]:
    sizes = {"hidden_size": size, "intermediate_size": width, "num_attention_heads": heads, "vocab_size": words}
    return {"num_hidden_layers": count, **sizes, **others}


_TOY = _layers(1, 64, 128, 4, 304, initializer_range=0.1)
_LLAMA = _layers(4, 2048, 8192, 32, 32000, num_key_value_heads=8)
_EXPERTS = {"num_hidden_layers": 2, "num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_TOY_GROUPS = _TOY | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
_TOY_EXPERTS = _TOY_GROUPS | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_TOY_GPT2 = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 301}
_TOY_T5 = {"num_layers": 1, "d_model": 64, "d_ff": 128, "num_heads": 2, "vocab_size": 304}
_AUTOTUNED = ("evtc", "max-autotune")
_ALL = ("evtc-reduce-overhead", "reduce-overhead", "max-autotune")

MAIN = {
    "llama": Model(
        Text("llama", (4, 2048), _LLAMA, _TOY_GROUPS, attention="causal"),
        {INFERENCE: 1.22, TRAINING: 1.15},
        (*_ALL, "liger"),
    ),
    "qwen3-moe": Model(
        Text("qwen3_moe", (4, 2048), _LLAMA | _EXPERTS, _TOY_EXPERTS, attention="causal"),
        {INFERENCE: 1.3, TRAINING: 1.3},
        (*_ALL, "liger"),
    ),
    "efficientnet": Model(Images("efficientnet_b0", 128, {"model_name": "test_efficientnet"}), {INFERENCE: 1.4}, _ALL),
    "mobilenet": Model(Images("mobilenetv3_large_100", 128, {"model_name": "mobilenetv3_small_050"})),
    "resnet50": Model(Images("resnet50", 128, {"layers": [1, 1, 1, 1]}, "torchvision"), {INFERENCE: 1.0}, _AUTOTUNED),
    "gpt2": Model(Text("gpt2", (16, 1024), {}, _TOY_GPT2, attention="causal"), {TRAINING: 1.0}, _AUTOTUNED),
}

# Those of text have the widths of a published model, and few of its layers, so that they compile soon.
_FURTHER: dict[str, Text | Images] = {
    "gemma2": Text("gemma2", (2, 2048), {"num_hidden_layers": 2}, _TOY_GROUPS),
    "pythia": Text("gpt_neox", (4, 2048), _layers(2, 2048, 8192, 16, 50304), _TOY),
    "phi": Text("phi", (4, 2048), {"num_hidden_layers": 2}, _TOY),
    "olmo2": Text("olmo2", (4, 2048), _layers(2, 2048, 8192, 16, 100352), _TOY),
    "starcoder2": Text("starcoder2", (2, 2048), {"num_hidden_layers": 2}, _TOY | {"num_key_value_heads": 2}),
    "bloom": Text(
        "bloom",
        (4, 1024),
        {"n_layer": 2, "hidden_size": 1024, "n_head": 16},
        {"n_layer": 1, "hidden_size": 64, "n_head": 4, "vocab_size": 304, "initializer_range": 0.1},
    ),
    "mixtral": Text("mixtral", (2, 2048), {"num_hidden_layers": 1}, _TOY_GROUPS | {"num_local_experts": 4}),
    "bert": Text("bert", (32, 512), {"num_hidden_layers": 4}, _TOY, "MaskedLM"),
    "t5": Text("t5", (16, 512), {"num_layers": 2, "feed_forward_proj": "gated-gelu"}, _TOY_T5, "Seq2SeqLM"),
    "vit": Images("vit_base_patch16_224", 64, {"img_size": 32, "depth": 1, "embed_dim": 64, "num_heads": 2}),
    "swin": Images(
        "swin_tiny_patch4_window7_224",
        64,
        {"img_size": 32, "window_size": 4, "embed_dim": 16, "depths": (2, 1), "num_heads": (2, 4)},
    ),
    "convnext": Images("convnext_tiny", 64, {"depths": (1, 1, 1, 1), "dims": (8, 16, 32, 64)}),
    "mixer": Images("mixer_b16_224", 64, {"model_name": "mixer_s16_224", "img_size": 32}),
}
FURTHER = {name: Model(source) for name, source in _FURTHER.items()}
MODELS = MAIN | FURTHER
