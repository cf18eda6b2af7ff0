"""Train a causal language model on a text file. With no arguments, a tiny Llama learns to count."""

import argparse
from pathlib import Path

LENGTH = 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="A folder, or a name on the Hugging Face Hub.")
    parser.add_argument("--text", type=Path, help="The text to train on.")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--output", default="model")
    parser.add_argument("--deepspeed", default="/opt/finetune/configs/zero2.json")
    parser.add_argument("--local_rank", help="DeepSpeed's launcher passes this.")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()

    import torch
    import transformers

    transformers.set_seed(0)
    arguments = transformers.TrainingArguments(
        options.output,
        deepspeed=options.deepspeed,
        max_steps=options.steps,
        learning_rate=5e-5 if options.model else 3e-3,
        per_device_train_batch_size=4,
        logging_steps=5,
        report_to=[],
        # Without this, Accelerate takes each CPU rank for a run of its own.
        use_cpu=not torch.cuda.is_available(),
    )
    text = options.text.read_text(encoding="utf-8") if options.text else "0 1 2 3 4 5 6 7 8 9 " * 500
    if options.model:
        model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
        tokens = transformers.AutoTokenizer.from_pretrained(options.model)(text).input_ids
    else:
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes))
        tokens = list(text.encode())
    rows = torch.tensor(tokens[: len(tokens) // LENGTH * LENGTH]).view(-1, LENGTH)

    trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows])
    loss = trainer.train().training_loss
    trainer.save_model()
    if trainer.is_world_process_zero():
        print(f"Trained on {trainer.model_wrapped.world_size} rank(s), with a mean loss of {loss:.2f}.")


if __name__ == "__main__":
    main()
