"""The settings of each tiny vision-language model that tiny_vision.py writes.

Files, keys and tensor names follow each family's published checkpoints, which are often older than
what transformers saves today. A setting that GGUF cannot record keeps its published value.
"""

import random
from dataclasses import dataclass, field
from typing import Any

from tiny_recipes import FULL, SLIDING, VOCAB, heads, recipes, widths

PATCH = 4
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
STEPS = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
LANCZOS, BILINEAR, BICUBIC = 1, 2, 3
# Gemma 3 and Mistral 3 keep LLaVA's names.
LLAVA = {
    "model.language_model.": "language_model.model.",
    "lm_head.": "language_model.lm_head.",
    "model.vision_tower.": "vision_tower.",
    "model.multi_modal_projector.": "multi_modal_projector.",
}

Json = dict[str, Any]


@dataclass
class VisionRecipe:
    config: Json
    processor_files: dict[str, Json]
    # What the chat template writes for a picture.
    marker: str
    # These follow the text vocabulary, in order.
    tokens: list[str]
    # The tokens that tokenizer_config.json names for the processor.
    named_tokens: dict[str, str] = field(default_factory=dict)
    template_files: tuple[str, ...] = ("chat_template.json", "tokenizer_config.json")
    # From a tensor's prefix in transformers to its prefix on disk. The first match wins.
    prefixes: dict[str, str] = field(default_factory=dict)
    converter_flags: list[str] = field(default_factory=list)


class Shapes:
    """Seed 0 gives the smallest shapes, those of the committed fixtures."""

    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, random.Random(seed)

    def pick(self, *options: Any) -> Any:
        return self.rng.choice(options[1:]) if self.seed else options[0]

    def text(self, recipe: str, **smallest: Any) -> Json:
        """A language model of tiny_recipes.py, which seed 0 shrinks to leave room for a tower."""
        known = recipes(self.seed)[recipe]
        return known.config | {"model_type": known.model_type} | ({} if self.seed else smallest)

    def tower(self, mlp: int = 64) -> Json:
        hidden, count = self.pick((32, 2), (64, 2), (64, 4), (96, 4))
        sizes = {"num_attention_heads": count, "num_hidden_layers": self.pick(2, 3, 4), "patch_size": PATCH}
        return widths(hidden, self.pick(mlp, 128, 160)) | sizes


def config(model_type: str, family: str, text: Json, vision: Json, tokens: list[str], **ids: str) -> Json:
    """A config.json. Each of `ids` is a key that holds the id of one of `tokens`."""
    vocab = {key: VOCAB + len(tokens) for key in ["vocab_size", "vocab_size_per_layer_input"] if key in text}
    return {
        "architectures": [family + "ForConditionalGeneration"],
        "model_type": model_type,
        "text_config": text | vocab,
        "vision_config": vision,
        "tie_word_embeddings": text.get("tie_word_embeddings", model_type.startswith("gemma")),
    } | {key: VOCAB + tokens.index(token) for key, token in ids.items()}


def idefics3(shapes: Shapes) -> VisionRecipe:
    places = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokens = ["<global-img>", *places, "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    tile, scale = shapes.pick((32, 2), (48, 3), (32, 4))
    text = shapes.text("qwen3", intermediate_size=32, **heads(2, 1, 16)) | {"tie_word_embeddings": False}
    text |= {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"], "rope_theta": 1e5, "rms_norm_eps": 1e-5}
    sizes = {"size": {"longest_edge": 3 * tile}, "max_image_size": {"longest_edge": tile}}
    vision = shapes.tower() | sizes
    vision |= {"model_type": "idefics3", "image_size": tile, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
    processor = {"processor_class": "Idefics3Processor"}
    pictures = {"image_processor_type": "Idefics3ImageProcessor", "resample": LANCZOS}
    pictures |= {"do_convert_rgb": True, "do_image_splitting": True, "do_pad": True}
    return VisionRecipe(
        config("idefics3", "Idefics3", text, vision, tokens, image_token_id="<image>") | {"scale_factor": scale},
        {
            "preprocessor_config.json": processor | pictures | STEPS | HALVES | sizes,
            "processor_config.json": processor | {"image_seq_len": (tile // PATCH // scale) ** 2},
        },
        "<image>",
        tokens,
    )


def qwen(shapes: Shapes, model_type: str, family: str, text: Json, depth: int, deepstack: list[int]) -> VisionRecipe:
    ids = {
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
    }
    tokens, tower, merge = list(ids.values()), shapes.tower(), 2
    patches = {"patch_size": PATCH, "temporal_patch_size": 2}
    vision = widths(tower["hidden_size"], tower["intermediate_size"]) | patches
    vision |= {
        "model_type": model_type,
        "depth": depth,
        "num_heads": tower["num_attention_heads"],
        "hidden_act": "gelu_pytorch_tanh",
        "in_channels": 3,
        "spatial_merge_size": merge,
        "num_position_embeddings": shapes.pick(7, 5, 20) ** 2,
        "out_hidden_size": text["hidden_size"],
        "deepstack_visual_indexes": deepstack,
    }
    pixels = (PATCH * merge) ** 2
    size = {"shortest_edge": 64 * pixels, "longest_edge": 16384 * pixels}
    shared = {"processor_class": "Qwen3VLProcessor", "size": size, "merge_size": merge} | patches | HALVES
    return VisionRecipe(
        config(model_type, family, text, vision, tokens, **ids),
        {
            "preprocessor_config.json": shared | {"image_processor_type": "Qwen2VLImageProcessorFast"},
            "video_preprocessor_config.json": shared | {"video_processor_type": "Qwen3VLVideoProcessor"},
        },
        "<|vision_start|><|image_pad|><|vision_end|>",
        tokens,
    )


def mrope(shapes: Shapes) -> Json:
    """A low base, so that even the slowest pair turns enough to show which axis it follows."""
    sections = shapes.pick([4, 3, 1], [7, 5, 4], [9, 3, 4])
    scaling = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": sections}
    return {"rope_theta": 500.0, "rope_scaling": scaling, "rms_norm_eps": 1e-6}


def qwen3_vl(shapes: Shapes) -> VisionRecipe:
    text = shapes.text("qwen3", **widths(32, 32), **heads(2, 1, 16)) | mrope(shapes)
    text |= {"model_type": "qwen3_vl_text", "num_hidden_layers": 3}
    return qwen(shapes, "qwen3_vl", "Qwen3VL", text, *shapes.pick((3, [0, 2]), (4, [1, 2]), (5, [1, 3])))


def qwen3_vl_moe(shapes: Shapes) -> VisionRecipe:
    text = shapes.text("qwen3_moe", hidden_size=32, num_experts=3, tie_word_embeddings=True, **heads(2, 1, 16))
    # Every token takes all the experts. A near tie that rounding flips in a picture would move all the logits after it.
    text["num_experts_per_tok"] = text["num_experts"]
    # transformers tells by their shapes that experts are transposed, so none may be square.
    text |= mrope(shapes) | {"model_type": "qwen3_vl_moe_text", "moe_intermediate_size": shapes.pick(64, 128, 160)}
    return qwen(shapes, "qwen3_vl_moe", "Qwen3VLMoe", text, *shapes.pick((2, [1]), (3, [1]), (4, [0])))


def qwen3_5(shapes: Shapes) -> VisionRecipe:
    text = shapes.text("qwen3_5", hidden_size=32, linear_num_key_heads=1, linear_num_value_heads=2)
    text |= {"full_attention_interval": 2, "layer_types": ["linear_attention", FULL] * 2}
    text["rope_parameters"] |= {"rope_theta": 50.0}  # low, as in mrope()
    recipe = qwen(shapes, "qwen3_5", "Qwen3_5", text, shapes.pick(2, 3, 4), [])
    recipe.template_files = ("chat_template.jinja", "tokenizer_config.json")
    recipe.converter_flags = ["--no-mtp"]
    return recipe


def gemma3(shapes: Shapes) -> VisionRecipe:
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokens, ids = list(named.values()), {key + "_index": token for key, token in named.items()}
    side, count = shapes.pick((128, 64), (96, 36), (64, 64))
    # The sixth layer has no window, and what it makes of a picture shows only through a seventh.
    text = shapes.text("gemma3", hidden_size=32, head_dim=16, query_pre_attn_scalar=16, num_hidden_layers=7)
    vision = shapes.tower(48) | {"model_type": "siglip_vision_model", "image_size": side, "vision_use_head": False}
    processor = {"processor_class": "Gemma3Processor", "image_seq_length": count}
    pictures = {"image_processor_type": "Gemma3ImageProcessor", "resample": BILINEAR, "do_pan_and_scan": None}
    size = {"size": {"height": side, "width": side}}
    return VisionRecipe(
        config("gemma3", "Gemma3", text, vision, tokens, **ids) | {"mm_tokens_per_image": count},
        {
            "preprocessor_config.json": processor | pictures | STEPS | HALVES | size,
            "processor_config.json": processor,
        },
        named["boi_token"],
        tokens,
        named,
        prefixes=LLAVA | {"model.vision_tower.": "vision_tower.vision_model."},
    )


def any_gemma4(model_type: str, family: str, text: Json, vision: Json, audio: Json | None = None) -> VisionRecipe:
    named = {"boi_token": "<|image>", "image_token": "<|image|>", "eoi_token": "<image|>"}
    # The processor wants these even where there is no sound or video.
    named |= {"boa_token": "<|audio>", "audio_token": "<|audio|>", "eoa_token": "<audio|>", "video_token": "<|video|>"}
    ids = {key + ("_index" if key == "eoa_token" else "_id"): token for key, token in named.items()}
    tokens = list(named.values())
    patches = {"patch_size": PATCH, "pooling_kernel_size": 3}
    text = text | {"model_type": model_type + "_text"}
    vision = vision | patches | {"model_type": model_type + "_vision", "rms_norm_eps": 1e-6}
    pixels = STEPS | {"do_normalize": False, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    pixels |= patches | {"do_convert_rgb": True, "resample": BICUBIC}
    processor = {
        "processor_class": family + "Processor",
        "image_seq_length": 280,
        "image_processor": pixels | {"image_processor_type": family + "ImageProcessor", "max_soft_tokens": 280},
        "video_processor": pixels | {"video_processor_type": family + "VideoProcessor", "max_soft_tokens": 70},
        "feature_extractor": {"feature_extractor_type": family + "AudioFeatureExtractor"},
    }
    return VisionRecipe(
        config(model_type, family, text, vision, tokens, **ids) | {"audio_config": audio},
        {"processor_config.json": processor},
        named["image_token"],
        tokens,
        named,
        template_files=("chat_template.jinja",),
    )


def gemma4_text(shapes: Shapes) -> Json:
    return shapes.text("gemma4", hidden_size=32, head_dim=16, global_head_dim=32)


def both_ways_text(shapes: Shapes) -> Json:
    """It has a full layer before the last, as the last layer's mask over a picture shows in no later logits."""
    return gemma4_text(shapes) | {
        "layer_types": [SLIDING, FULL] * 2,
        "num_kv_shared_layers": 0,
        "use_double_wide_mlp": False,
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
    }


def gemma4_tower(shapes: Shapes, *, clipped: bool) -> Json:
    tower = shapes.tower()
    count = tower["num_attention_heads"]
    return (tower | heads(count, count, tower["hidden_size"] // count)) | {
        "hidden_activation": "gelu_pytorch_tanh",
        "position_embedding_size": shapes.pick(128, 160, 256),
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        "use_clipped_linears": clipped,
        "standardize": not clipped,
    }


def gemma4(shapes: Shapes) -> VisionRecipe:
    return any_gemma4("gemma4", "Gemma4", gemma4_text(shapes), gemma4_tower(shapes, clipped=True))


def gemma4_both_ways(shapes: Shapes) -> VisionRecipe:
    return any_gemma4("gemma4", "Gemma4", both_ways_text(shapes), gemma4_tower(shapes, clipped=False))


def gemma4_unified(shapes: Shapes) -> VisionRecipe:
    text = both_ways_text(shapes)
    # The converter gives the embedder the language model's width, and fails without a part for sound.
    vision = {key: text["hidden_size"] for key in ["mm_embed_dim", "output_proj_dims"]}
    vision |= {"model_patch_size": 3 * PATCH, "mm_posemb_size": shapes.pick(128, 160, 256)}
    audio = {"model_type": "gemma4_unified_audio", "audio_embed_dim": 32}
    recipe = any_gemma4("gemma4_unified", "Gemma4Unified", text, vision, audio)
    recipe.prefixes = {
        "model.embed_vision.multimodal_embedder.": "model.embed_vision.",
        "model.embed_vision.": "model.vision_embedder.",
    }
    return recipe


def mistral3(shapes: Shapes) -> VisionRecipe:
    named = {"image_token": "[IMG]", "image_break_token": "[IMG_BREAK]", "image_end_token": "[IMG_END]"}
    tokens, side, tower = list(named.values()), shapes.pick(88, 72, 120), shapes.tower()
    text = shapes.text("mistral", intermediate_size=32, **heads(2, 1, 16))
    text |= {"sliding_window": None, "rope_theta": 1e6, "rms_norm_eps": 1e-5}
    vision = tower | {"model_type": "pixtral", "image_size": side, "hidden_act": "silu", "rope_theta": 1e4}
    vision |= {"head_dim": tower["hidden_size"] // tower["num_attention_heads"]}
    # The converter takes the 2 of the projector's linear_2 for a layer's number, so that layer must exist.
    vision["num_hidden_layers"] = max(tower["num_hidden_layers"], 3)
    merge = {"spatial_merge_size": 2}
    projector = {"multimodal_projector_bias": False, "projector_hidden_act": "gelu", "vision_feature_layer": -1}
    processor = {"processor_class": "PixtralProcessor", "patch_size": PATCH}
    pictures = {
        "image_processor_type": "PixtralImageProcessorFast",
        "do_convert_rgb": True,
        "resample": BICUBIC,
        "size": {"longest_edge": side},
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    }
    return VisionRecipe(
        config("mistral3", "Mistral3", text, vision, tokens, image_token_index="[IMG]") | merge | projector,
        {"preprocessor_config.json": processor | pictures | STEPS, "processor_config.json": processor | merge | named},
        named["image_token"],
        tokens,
        template_files=("chat_template.json",),
        prefixes=LLAVA,
    )


def vision_recipes(seed: int) -> dict[str, VisionRecipe]:
    families = [idefics3, qwen3_vl, qwen3_vl_moe, qwen3_5, gemma3, gemma4, gemma4_both_ways, gemma4_unified, mistral3]
    return {family.__name__: family(Shapes(seed)) for family in families}
