"""Models whose checkpoints or modules are not laid out as Llama's."""

import shutil

import pytest
import torch
import transformers

import archflags_nvfp4 as nvfp4
from archflags_nvfp4.__main__ import main
from archflags_nvfp4._models.names import Names
from tests.nvfp4.models.folders import (
    SIZES,
    assert_near,
    config_of,
    logits,
    quantized,
    tensors_of,
    tiny,
    write,
)
from tests.nvfp4.nn.layers import assert_same_bytes

MOE = {"n_routed_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
MOE |= {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "num_hidden_layers": 2}
DELTA = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "num_hidden_layers": 2}


def convert(source, folder):
    assert main(["quantize", str(source), str(folder), "--device=cpu"]) == 0
    return nvfp4.load_model(folder, "cpu")


@pytest.mark.parametrize(
    "name, sizes, skip",
    [
        ("param2moe", MOE, ()),  # q, k and v are stored as one matrix
        ("param2moe", MOE, "v_proj"),
        ("olmo_hybrid", DELTA, ()),  # a convolution is stored as three
    ],
)
def test_checkpoints_that_join_or_cut_a_models_tensors(name, sizes, skip, tmp_path):
    tiny(name, **sizes).save_pretrained(tmp_path / "source")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "source")
    before = logits(model)
    nvfp4.save_model(nvfp4.quantize_model(model, skip), tmp_path / "saved")
    loaded = nvfp4.load_model(tmp_path / "saved", "cpu")
    assert quantized(loaded) == quantized(model)
    assert_near(logits(loaded), logits(model))
    converted = logits(convert(tmp_path / "source", tmp_path / "converted"))
    assert 0.02 < (converted - before).norm() / before.norm() < 0.4


def test_a_model_that_initializes_its_layers_by_their_sizes(tmp_path):
    sizes = {"conv_dim": [16], "conv_stride": [2], "conv_kernel": [4], "num_conv_pos_embeddings": 4}
    sizes |= {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(num_hidden_layers=1, **sizes))
    nvfp4.save_model(nvfp4.quantize_model(model.eval()), tmp_path)
    loaded, sound = nvfp4.load_model(tmp_path, "cpu", torch.float32), torch.randn(1, 40)
    assert "wav2vec2.feature_projection.projection" in quantized(loaded)
    assert_near(loaded(sound).logits, model(sound).logits)


def test_a_quantized_layer_with_a_forward_of_its_own_is_refused(tmp_path):
    nvfp4.save_model(nvfp4.quantize_model(tiny("llama4_text")), tmp_path / "saved", "modelopt")
    router, tensors = "model.layers.0.feed_forward.router", tensors_of(tmp_path / "saved")
    tensors |= nvfp4.write_layer(nvfp4.quantize(tensors[f"{router}.weight"]), router)
    with pytest.raises(ValueError, match=f"{router} is .* computes more than a product"):
        nvfp4.load_model(write(tmp_path / "changed", config_of(tmp_path / "saved"), tensors), "cpu")


@pytest.mark.parametrize("task", ["QuestionAnswering", "SequenceClassification", "MaskedLM"])
def test_the_head_of_any_task_is_left_alone(task):
    config = transformers.RobertaConfig(
        vocab_size=64, hidden_size=32, num_attention_heads=2, num_hidden_layers=1
    )
    names = quantized(nvfp4.quantize_model(getattr(transformers, f"RobertaFor{task}")(config)))
    assert len(names) == 6 and all(name.startswith("roberta.encoder.") for name in names)


def test_the_command_leaves_out_what_could_not_be_loaded(tmp_path, capsys):
    tiny("llama").save_pretrained(tmp_path / "plain")
    tensors = tensors_of(tmp_path / "plain") | {"model.pooler.weight": torch.ones(32, 32)}
    source = write(tmp_path / "source", config_of(tmp_path / "plain"), tensors)
    model = convert(source, tmp_path / "out")
    assert "Left out: model.pooler.weight, since LlamaForCausalLM has no" in capsys.readouterr().out
    assert torch.equal(logits(model), logits(convert(tmp_path / "plain", tmp_path / "expected")))


@pytest.mark.parametrize("name", [*SIZES, "param2moe"])
def test_the_missing_tensors_are_those_that_transformers_makes_up(name, tmp_path):
    tiny(name, **MOE if name == "param2moe" else {}).save_pretrained(tmp_path / "whole")
    keys = sorted(tensors := tensors_of(tmp_path / "whole"))
    gone = {key for key in keys[::2] if "experts" not in key}
    for i, dropped in enumerate([set(), gone, {key for key in keys if "attention" in key}]):
        kept = {key: tensors[key] for key in keys if key not in dropped}
        folder = write(tmp_path / str(i), config_of(tmp_path / "whole"), kept)
        load = transformers.AutoModelForCausalLM.from_pretrained
        model, info = load(folder, output_loading_info=True)
        assert set(Names(model).missing(kept)) == set(info["missing_keys"])
        assert info["missing_keys"] or dropped is not gone


@pytest.mark.parametrize(
    "key, rows, message",
    [
        ("model.norm.weight", None, "model.norm.weight is missing"),
        ("model.layers.0.self_attn.k_proj.weight", None, "k_proj.weight is missing"),
        ("model.layers.0.mlp.experts.1.up_proj.weight", None, "up matrix of expert 1 in model."),
        ("model.embed_tokens.weight", 60, "is (60, 32), and the model's config asks for (64, 32)"),
        ("model.layers.0.self_attn.o_proj.weight", 16, "o_proj.weight is (16, 32), and"),
        ("model.layers.0.mlp.experts.1.up_proj.weight", 8, "up_proj.weight is (8, 32), and"),
    ],
)
def test_the_command_refuses_a_source_that_does_not_fit(key, rows, message, tmp_path, capsys):
    tiny("qwen3_moe").save_pretrained(tmp_path / "whole")
    tensors = tensors_of(tmp_path / "whole")
    tensor = tensors.pop(key)
    tensors |= {key: tensor[:rows]} if rows else {}
    source = write(tmp_path / "source", config_of(tmp_path / "whole"), tensors)
    with pytest.raises(SystemExit) as caught:
        convert(source, tmp_path / "out")
    assert caught.value.code != 0 and message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


DRAFT = "model.layers.46.self_attn.q_proj"  # where GLM-4.5-Air keeps it


def test_the_command_keeps_a_draft_layer_for_servers(tmp_path):
    tiny("glm4_moe", **MOE).save_pretrained(tmp_path / "plain")
    draft = {f"{DRAFT}.weight": torch.randn(32, 32)}
    tensors = tensors_of(tmp_path / "plain") | draft
    convert(write(tmp_path / "source", config_of(tmp_path / "plain"), tensors), tmp_path / "out")
    assert_same_bytes({key: tensors_of(tmp_path / "out")[key] for key in draft}, draft)
    assert DRAFT in config_of(tmp_path / "out")["quantization_config"]["ignore"]


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_draft_layer_is_passed_over_and_saved_back(is_quantized, tmp_path):
    model = nvfp4.quantize_model(tiny("glm4_moe", **MOE))
    nvfp4.save_model(model, tmp_path / "plain", "modelopt")
    w = torch.randn(32, 32)
    draft = nvfp4.write_layer(nvfp4.quantize(w), DRAFT) if is_quantized else {f"{DRAFT}.weight": w}
    tensors = tensors_of(tmp_path / "plain") | draft
    source = write(tmp_path / "source", config_of(tmp_path / "plain"), tensors, shards=2)
    loaded = nvfp4.load_model(source, "cpu")
    assert_near(logits(loaded), logits(model))
    nvfp4.save_model(loaded, tmp_path / "again", "modelopt")
    assert_same_bytes(tensors_of(tmp_path / "again"), tensors)

    shutil.rmtree(source)
    with pytest.warns(UserWarning, match="is gone") as caught:
        nvfp4.save_model(loaded, tmp_path / "without", "modelopt")
    assert f"such as {DRAFT}.weight, are not saved" in str(caught[0].message)


def test_a_vision_model_whose_experts_transformers_may_transpose(tmp_path):
    text = {"vocab_size": 64, "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    text |= {"num_key_value_heads": 2, "num_experts": 2, "num_experts_per_tok": 2}
    text |= {"moe_intermediate_size": 48, "initializer_range": 0.1}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "deepstack_visual_indexes": [0]}
    config = transformers.Qwen3VLMoeConfig(text_config=text, vision_config=vision)
    model = transformers.Qwen3VLMoeForConditionalGeneration(config).bfloat16().eval()
    model.save_pretrained(tmp_path / "source")
    nvfp4.save_model(nvfp4.quantize_model(model), tmp_path / "saved")
    assert "model.language_model.layers.0.mlp.experts" in quantized(model)
    turned = {k: t.mT if "experts" in k else t for k, t in tensors_of(tmp_path / "source").items()}
    published = write(tmp_path / "published", config_of(tmp_path / "source"), turned)
    for loaded in (
        nvfp4.load_model(tmp_path / "saved", "cpu"),
        convert(tmp_path / "source", tmp_path / "converted"),
        convert(published, tmp_path / "converted-too"),
    ):
        assert quantized(loaded) == quantized(model)
        assert_near(logits(loaded), logits(model))
