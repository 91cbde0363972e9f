"""A LLaVA with random weights, small enough to run in a moment."""

import torch
import transformers

from tests.models.hf_support import SPECIAL, build_tokenizer

TOKEN = "<pic>"
TOKENS_AN_IMAGE = 4
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% for part in m.content %}"
    "{{ '<pic>' if part.type == 'image' else part.text }}{% endfor %}.{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def save_vlm(folder, adds_bos=False):
    tokenizer = build_tokenizer(adds_bos, chat_template=None)
    tokenizer.add_tokens([TOKEN], special_tokens=True)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 2, "initializer_range": 0.5}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes),
        text_config=transformers.LlamaConfig(
            vocab_size=len(tokenizer), max_position_embeddings=64, **sizes
        ),
        image_token_index=tokenizer.convert_tokens_to_ids(TOKEN),
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.LlavaForConditionalGeneration(config)
    model.lm_head.weight.data[[*range(len(SPECIAL)), -1]] = 0  # it writes no special token
    model.save_pretrained(folder)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size=8, crop_size=8),
        tokenizer,
        patch_size=4,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        image_token=TOKEN,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    return str(folder)


def written_by_transformers(folder, text, pictures, budget):
    """The prompt's tokens, the reply's, and its text."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    inputs = processor(images=pictures or None, text=text, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    reply = model.generate(**inputs, max_new_tokens=budget)[0, len(prompt) :].tolist()
    return prompt, reply, processor.decode(reply, skip_special_tokens=True)
