"""From a table to a saved classifier with the Trainer, for `time_to_accuracy`: MODEL TABLE FOLDER RATE EPOCHS."""

import csv
import sys

import transformers


def train(name: str, table: str, folder: str, rate: str, epochs: str) -> None:
    """With its fastest batching, and with no evaluation and no checkpoints on the way."""
    with open(table, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    labels, tokenizer = sorted({row["label"] for row in rows}), transformers.AutoTokenizer.from_pretrained(name)
    examples = [
        {**tokenizer(row["text"], truncation=True, max_length=128), "labels": labels.index(row["label"])}
        for row in rows
    ]
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, id2label=dict(enumerate(labels)))
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=16,
        learning_rate=float(rate),
        num_train_epochs=int(epochs),
        warmup_steps=int(epochs) * len(rows) // 160,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    train(*sys.argv[1:])
