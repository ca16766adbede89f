"""Small random models of the transformers library, with experts_implementation="evtc" and with "eager"."""

import copy
import subprocess
import sys

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
transformers = pytest.importorskip("transformers", minversion="5", reason="transformers is not installed")
import evtc.nn  # noqa: E402

COMMON = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
}
MODELS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 16, "moe_intermediate_size": 8},
    "deepseek_v3": {
        "n_routed_experts": 8,
        "n_group": 2,
        "topk_group": 1,
        "moe_intermediate_size": 8,
        "first_k_dense_replace": 0,
        "q_lora_rank": 8,
        "kv_lora_rank": 8,
    },
    "gpt_oss": {"num_local_experts": 4, "head_dim": 16, "swiglu_limit": 1.5},
}


def create(kind, implementation, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **COMMON, **copy.deepcopy(MODELS[kind]), **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation=implementation)
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):  # which start as zeros
            torch.nn.init.normal_(parameter, std=0.5)
    return model


def train(model, place="cpu"):
    tokens = torch.randint(50, (2, 9), generator=torch.Generator().manual_seed(1)).to(place)
    output = model.to(place)(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    return {"logits": output.logits} | {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in MODELS),
        *(("mixtral", {"hidden_act": name}) for name in ("swish", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu")),
    ],
)
def test_models_agree_with_eager(monkeypatch, place, kind, settings):
    calls = []

    def counted(*arguments, **keywords):
        calls.append(keywords["activation"])
        return evtc.nn.experts(*arguments, **keywords)

    monkeypatch.setattr("evtc.nn._transformers.experts", counted)
    found, expected = (train(create(kind, each, **settings), place) for each in ("evtc", "eager"))
    assert len(calls) == 2
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_a_compiled_block_has_no_graph_break():
    block, hidden = create("gpt_oss", "evtc").model.layers[0].mlp, torch.randn(2, 9, 32)
    assert torch.compile(block, backend="aot_eager", fullgraph=True)(hidden)[0].equal(block(hidden)[0])


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("act_fn", torch.nn.Tanh(), "has the activation Tanh"),
        ("has_gate", False, "has no gate"),
        ("has_post_expert_norm", True, "normalises each expert's result"),
        ("_apply_gate", lambda _, both: both, "gates by a function of its own"),
    ],
)
def test_experts_that_evtc_does_not_know_are_refused(monkeypatch, attribute, value, cause):
    model = create("mixtral", "evtc")
    module = model.model.layers[0].mlp.experts
    monkeypatch.setattr(type(module) if attribute == "_apply_gate" else module, attribute, value, raising=False)
    with pytest.raises(evtc.Error, match=f"cannot run MixtralExperts, which {cause}"):
        train(model)


def test_only_evtc_nn_imports_pytorch_and_it_needs_no_transformers():
    script = """
import sys, evtc
assert not {"torch", "transformers"} & set(sys.modules)
sys.modules["transformers"] = None
assert evtc.nn.experts
"""
    subprocess.run([sys.executable, "-c", script], check=True)
