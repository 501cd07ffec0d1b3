"""Every flag, by topic. The docstrings and help texts become `--helpfull` and `flags.md`.

A default of None means that the value is found elsewhere: in the model's family, the checkpoint or the run folder.
"""

from collections import ChainMap
from dataclasses import dataclass
from typing import Literal

from xltune.modeling.students import STUDENTS
from xltune.predictor.refusals import MOST_BYTES
from xltune.processors import UserError
from xltune.settings.fields import Table, Tables, flag


@dataclass(frozen=True, kw_only=True)
class Automatic:
    """Automatic mode. It fills in only the flags that you leave unset."""

    auto: bool = flag(
        False,
        "Choose the encoder and the recipe, then train, evaluate and report. Default with `--train_file` and no stage.",
    )
    time_budget: float = flag(240.0, "The seconds that `--auto` may take, downloads aside.", above=0)


@dataclass(frozen=True, kw_only=True)
class Stages:
    """Stages. Give any mix; they run in this order."""

    do_inspect: bool = flag(False, "Print counts, labels, lengths and faults of the data as JSON. Needs no model.")
    do_annotate: bool = flag(
        False, "Serve a page to label texts on, into `annotations.csv`, or to check suspect labels."
    )
    suggest: int | None = flag(None, "Write this many rows to label next, into `to_label.csv`.", least=1, most=10_000)
    do_audit: bool = flag(False, "Rank the training rows whose label is probably wrong, into `suspect_labels.csv`.")
    do_pretrain: bool = flag(False, "Adapt the encoder to the training and unlabelled texts with the masked-LM loss.")
    do_train: bool = flag(False, "Fine-tune, or go on from the run folder's last checkpoint.")
    do_eval: bool = flag(False, "Score every dev example, and write `report.html`.", aliases=("do_valid",))
    do_predict: bool = flag(False, "Write a prediction for each row of `--predict_file` or `--eval_split`.")
    do_dump: bool = flag(False, "Write train and dev logits and the embedding table.", aliases=("do_test",))
    do_label: bool = flag(False, "Run the model over unlabelled text or records, into `labeled/` of the results.")
    do_distill: bool = flag(False, "Train a small, fast model (a student) to copy this one, into `student/`.")
    do_export: bool = flag(False, "Write a portable folder, a SavedModel and a Hugging Face folder.")
    demo: bool = flag(False, "Fine-tune BERT-Tiny with n-grams on IMDB reviews, then dump, distil and report.")


@dataclass(frozen=True, kw_only=True)
class Folders:
    """Folders."""

    output_dir: str | None = flag(None, "The run folder, which gets the model, its scores and its report.", path=True)
    model_dir: str | None = flag(None, "Checkpoints and `run.json`. Default: `output_dir`.", path=True)
    predict_dir: str | None = flag(None, "Prediction files. Default: `output_dir`.", path=True)
    result_dir: str | None = flag(None, "The dump and labelled shards. Default: `output_dir/result`.", path=True)
    export_dir: str | None = flag(None, "Exports. Default: `output_dir/export`.", path=True)


@dataclass(frozen=True, kw_only=True)
class IteratingFlags:
    """Trying again."""

    overwrite: bool = flag(False, "Start the run folder afresh. Only what xltune wrote there is removed.")
    folds: int | None = flag(
        None,
        "Also train this many models, each without a part of the rows. With no dev data, those parts give the score.",
        least=1,
        most=100,
    )
    compare: tuple[str, ...] | None = flag(
        None, "Runs or portable folders to set side by side, the oldest first. `--dev_file` may name the rows."
    )
    fail_if_worse: bool = flag(
        False, "With `--compare`: end with an error if the last model is worse than the first, overall or on a class."
    )


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """Model. Family, config, vocabulary and casing are found from the checkpoint; these flags override them."""

    init_checkpoint: str | None = flag(
        None,
        "A TF1 prefix or one of its files, a folder, a Hugging Face folder or a hub name.",
        aliases=("ckpt_path",),
        path=True,
    )
    model_revision: str | None = flag(
        None, "The branch, tag or commit of a hub model. Default: the commit that the run began with, or `main`."
    )
    bert_config_file: str | None = flag(None, "The config of BERT or of a relative.", path=True)
    vocab_file: str | None = flag(None, "BERT's WordPiece vocabulary, or a `tokenizer.json`.", path=True)
    model_config_path: str | None = flag(None, "XLNet's config.", path=True)
    spiece_model_file: str | None = flag(None, "XLNet's SentencePiece model.", path=True)
    do_lower_case: bool | None = flag(None, "Lower-case the text.", aliases=("uncased",))
    max_seq_length: int | None = flag(None, "Tokens an example, special ones included. Default: 128.", least=3)
    truncation: Literal["head", "tail", "head_tail", "window"] | None = flag(
        None,
        "What is kept of a longer text; `head_tail` is a quarter and three quarters, and `window` all of it, in "
        "overlapping windows. Default: `head`.",
    )
    max_text_length: int | None = flag(
        None,
        "The tokens of an example that windows or n-grams cover. Default for windows: 8 times `max_seq_length`.",
        least=3,
    )
    ngrams: bool = flag(False, "Add a linear model of tokens and token pairs, if held-out rows say that it helps.")
    pooling: Literal["cls", "mean", "product"] | None = flag(
        None,
        "What the head reads: the `[CLS]` token, the mean of all tokens, or the product of the means of a pair's "
        "texts. Default: as the family's classifier.",
    )
    dropout: float | None = flag(None, "Dropout on hidden states. Default: the config's, or 0.1.", least=0, below=1)
    dropatt: float | None = flag(None, "Dropout on attention. Default: the config's, or 0.1.", least=0, below=1)
    head_dropout: float | None = flag(
        None,
        "Dropout before the head. Default: 0.1 for BERT, `dropout` for XLNet, else the config's.",
        least=0,
        below=1,
    )
    clamp_len: int | None = flag(None, "XLNet: the largest relative distance. Default: -1, no limit.")
    summary_type: Literal["last", "first", "mean", "attn"] | None = flag(
        None, "XLNet: how tokens become one vector. Default: `last`."
    )
    use_summ_proj: bool | None = flag(None, "XLNet: put that vector through a tanh layer. Default: true.")
    init: Literal["normal", "uniform"] | None = flag(None, "XLNet: how new weights are drawn. Default: `normal`.")
    init_std: float | None = flag(None, "XLNet: the deviation for `normal`. Default: 0.02.", least=0)
    init_range: float | None = flag(None, "XLNet: the bound for `uniform`. Default: 0.1.", least=0)
    cls_scope: str | None = flag(None, "XLNet: the name of the classification head. Default: the task's.")

    def text_length(self, window: int, stored: int | None = None, stored_truncation: str = "head") -> int | None:
        """The tokens that windows or n-grams cover, or None if a record holds only what the encoder reads at once."""
        has_windows = (self.truncation or stored_truncation) == "window"
        if not (has_windows or (stored and stored_truncation != "window") or (self.ngrams and self.max_text_length)):
            if self.max_text_length:
                raise UserError(
                    "--max_text_length is for --truncation=window or --ngrams. Add one, or use --max_seq_length."
                )
            return None
        if self.max_text_length and self.max_text_length < window:
            raise UserError(f"--max_text_length={self.max_text_length} is below --max_seq_length={window}. Raise it.")
        return max(window, self.max_text_length or stored or 8 * window)

    @property
    def names_model(self) -> bool:
        return bool(self.init_checkpoint or self.bert_config_file or self.model_config_path)


@dataclass(frozen=True, kw_only=True)
class DataFlags:
    """Data: a named task, your own files, or ready TFRecords."""

    task_name: str | None = flag(None, "`imdb`, a GLUE task, `xnli`, a Zhang set or a registered processor.")
    data_dir: str | None = flag(None, "The task's folder. For IMDB also its archive, or none to download.", path=True)
    eval_split: Literal["dev", "test"] | None = flag(None, "The split to predict; also to score, if it has labels.")
    train_file: Tables | None = flag(
        None, "Training data. Repeat it, or give a glob. A row with a blank label is unlabelled.", path=True
    )
    dev_file: Table | None = flag(None, "Labelled data to score on.", path=True)
    predict_file: Table | None = flag(
        None, "Texts to predict. `-` streams standard input to standard output.", path=True
    )
    unlabeled_file: Table | None = flag(
        None, "Texts without labels: to start from with `--labels`, or for `--do_label` and `--do_pretrain`.", path=True
    )
    valid_fraction: float | None = flag(
        None, "The share of training data held out when there is no dev data. Default: 0.1.", least=0, below=1
    )
    train_records: str | None = flag(None, "TFRecords to train on: globs or a comma list.", path=True)
    dev_records: str | None = flag(None, "TFRecords to score on.", path=True)
    overwrite_data: bool = flag(False, "Tokenise again even if the cache matches.")
    num_passes: int = flag(1, "Copies of the training set in its cache file. Training is unchanged.", least=1)
    shuffle_buffer: int = flag(2048, "Has no effect: every epoch shuffles the whole set.", least=0)


@dataclass(frozen=True, kw_only=True)
class TableFlags:
    """Your files. Text, label and format are detected if they are clear. A column is a name, or a number from 0."""

    text_column: str | None = flag(None, "The text. Several names, as in `subject,body`, are joined.")
    text_b_column: str | None = flag(None, "The second text of a pair.")
    label_column: str | None = flag(
        None, "The label or score. Several names, as in `topic,urgency`, are several targets."
    )
    label_columns: tuple[str, ...] | None = flag(None, "A column of 0 and 1 for each label, named after the label.")
    id_column: str | None = flag(None, "Copied into `predictions.csv`.")
    weight_column: str | None = flag(None, "Each example's weight in the training loss.")
    feature_columns: tuple[str, ...] | None = flag(
        None, "Numbers, categories, dates or true and false, to learn from beside the text."
    )
    group_column: str | None = flag(
        None, "Rows with the same value, such as a customer, stay on one side of every split."
    )
    time_column: str | None = flag(
        None, "A date or a number. The latest fifth of the rows, or `valid_fraction`, gives the score."
    )
    label_separator: str | None = flag(None, "Splits a cell into several labels, which makes the task multi-label.")
    labels: tuple[str, ...] | None = flag(
        None, "All labels, in the order of the model's outputs. `--auto` learns from their names."
    )
    is_regression: bool | None = flag(None, "Labels are scores.")
    encoding: str | None = flag(None, "Such as `utf-8`, `utf-16` or `cp1252`.")
    separator: str | None = flag(None, "One character, or `tab`, `space`, `comma`, `semicolon` or `pipe`.")
    quotechar: str | None = flag(None, "One character, or `none`.")
    header: bool | None = flag(None, "The first row names the columns.")
    skip_bad_rows: bool = flag(False, "Skip and count training rows that cannot be read, rather than stop.")


@dataclass(frozen=True, kw_only=True)
class LabellingFlags:
    """Starting without labels."""

    labels_file: Table | None = flag(
        None, "In place of `--labels`: a table with a column `label`, and maybe a `description`.", path=True
    )
    llm_url: str | None = flag(
        None, "An OpenAI-compatible server that labels rows, which are sent to it. Its key is in `OPENAI_API_KEY`."
    )
    llm_model: str | None = flag(None, "The model to ask there.")
    llm_rows: int = flag(300, "How many rows it labels in all, with a request for each.", least=1, most=10_000)


@dataclass(frozen=True, kw_only=True)
class TrainingFlags:
    """Training. A run folder refuses other values for these than it was started with, except for more steps."""

    train_batch_size: int | None = flag(None, "Examples an update, over all devices and accumulation.", least=1)
    learning_rate: float | None = flag(None, "The peak rate.", least=0)
    train_steps: int | None = flag(None, "Updates to make. Give this or epochs.", least=1)
    num_train_epochs: float | None = flag(None, "Passes over the data.", aliases=("n_train_epoch",), above=0)
    warmup_steps: int | None = flag(None, "Steps of linear warm-up. Give this or a proportion.", least=0)
    warmup_proportion: float | None = flag(None, "Warm-up as a share of all steps.", least=0, most=1)
    decay_method: Literal["poly", "cos"] = flag("poly", "The rate falls in a line, or by half a cosine.")
    min_lr_ratio: float = flag(0.0, "The last rate as a share of the peak.", least=0, most=1)
    weight_decay: float | None = flag(None, "Decoupled weight decay.", least=0)
    adam_epsilon: float | None = flag(None, "Adam's epsilon.", above=0)
    clip: float = flag(1.0, "The largest global gradient norm; 0 for no clipping.", least=0)
    lr_layer_decay_rate: float = flag(1.0, "Each layer's factor against the layer above.", above=0, most=1)
    lr_layer_decay_mode: Literal["gradient", "update"] | None = flag(
        None, "Whether that factor scales the gradient, which Adam nearly cancels, or the learning rate."
    )
    adam_bias_correction: bool | None = flag(None, "Correct Adam's first steps. Default: as the family's original.")
    frozen_layers: int | None = flag(None, "Train neither the embeddings nor this many of the lowest layers.", least=0)
    probe_rows: int | None = flag(
        None, "Start the head from a linear fit on this many rows' frozen vectors, and standardise scores.", least=1
    )
    contrastive: bool | None = flag(
        None, "Also draw each class's vectors together, and then fit the head anew. For many classes of few rows."
    )
    class_weights: Literal["balanced"] | None = flag(None, "Give each class the same total weight in the loss.")
    seed: int = flag(0, "Fixes new weights, data order, dropout and the held-out split.", least=0, below=2**31)


@dataclass(frozen=True, kw_only=True)
class ControlFlags:
    """Run control, for fine-tuning, pretraining and distillation alike."""

    grad_accum_steps: int = flag(1, "Compute each batch in this many parts. Less memory, the same update.", least=1)
    save_steps: int | None = flag(
        None,
        "Save and evaluate this often, and at the end. Default: 1000, or each epoch if that is sooner and a "
        "checkpoint is chosen by its score.",
        aliases=("save_checkpoints_steps",),
        least=1,
    )
    max_save: int | None = flag(
        None, "Checkpoints to keep besides the best; 0 for all.", aliases=("keep_checkpoint_max",), least=0
    )
    select_checkpoint: Literal["last", "best"] | None = flag(
        None, "The checkpoint that later stages use. Default: `last`, or `best` with early stopping."
    )
    select_metric: str | None = flag(
        None,
        "What `best` means, such as `eval_loss`, and what `--calibrate` sets thresholds for. Default: the task's own.",
    )
    early_stopping_patience: int = flag(0, "Stop after this many evaluations without a new best; 0 never.", least=0)
    calibrate: bool = flag(False, "After fine-tuning, fit a temperature, thresholds and familiarity on held-out rows.")
    compact: bool = flag(
        False, "End with no optimiser state, and with a model that predicts without TensorFlow. `--auto` sets it."
    )
    stop_after_steps: int | None = flag(None, "End this call after so many steps. The schedule is unchanged.", least=1)
    save_summary_steps: int = flag(100, "Steps between points of the TensorBoard curves.", least=1)
    log_step_count_steps: int = flag(100, "Steps between progress lines, when not on a terminal.", least=1)

    @property
    def selects_best(self) -> bool:
        return self.select_checkpoint == "best" or (not self.select_checkpoint and self.early_stopping_patience > 0)

    @property
    def judges_checkpoints(self) -> bool:
        return self.selects_best or self.early_stopping_patience > 0


@dataclass(frozen=True, kw_only=True)
class PredictionFlags:
    """Evaluation and prediction. A batch size is that for the longest texts; it changes memory, not results."""

    eval_batch_size: int | None = flag(None, "For evaluation.", aliases=("dev_batch_size",), least=1)
    predict_batch_size: int | None = flag(
        None, "For prediction, the dump and labelling.", aliases=("test_batch_size",), least=1
    )
    eval_all_ckpt: bool = flag(False, "With `--do_eval`: score every checkpoint, and use the best in this call.")
    predict_ckpt: str | None = flag(None, "Use this checkpoint for this call's stages after training.", path=True)
    predict_threshold: float = flag(
        0.0,
        "A logit, not a probability: 0 means 50%, and 2.2 means 90%. Two classes: choose the second if its logit leads "
        "by more than this. Multi-label: the logit to exceed, on top of any threshold from `--calibrate`.",
    )


@dataclass(frozen=True, kw_only=True)
class DecisionFlags:
    """Handing over to a person. These become part of the model. Given to a finished run, they make a new model."""

    target_accuracy: float | None = flag(
        None, "Answer only as many rows as keep this accuracy, such as 0.95. 0 removes the target.", least=0, below=1
    )
    target_recall: float | None = flag(
        None, "Flag enough rows to find this share of `--positive_label`. 0 removes the target.", least=0, below=1
    )
    positive_label: str | None = flag(None, "The label to find, and the one that F1 is about. Default: the rarer.")
    unknown_label: str | None = flag(None, "The answer for a text that is unlike the training texts. Empty removes it.")
    min_confidence: float | None = flag(
        None,
        "A cut-off of your own: a row with a lower confidence gets no prediction. It holds for one call, unless that "
        "call trains or exports.",
        least=0,
        most=1,
    )

    @property
    def has_goal(self) -> bool:
        """Whether one is given or removed."""
        return (self.target_accuracy, self.target_recall, self.positive_label, self.unknown_label) != (None,) * 4

    @property
    def needs_held_out_rows(self) -> bool:
        return bool(self.target_accuracy or self.target_recall or self.unknown_label)


@dataclass(frozen=True, kw_only=True)
class PredictionColumnFlags:
    """The columns of predictions. `--auto` sets `--keep_columns=all --top_k=0`, and a run remembers those two."""

    keep_columns: tuple[str, ...] | None = flag(None, "Columns of the input to copy, or `all`. Default: only the id.")
    top_k: int | None = flag(
        None,
        "Give the confidence and the 0 or more likeliest labels. Default: the probability of every label, and also "
        "the original scripts' files.",
        least=0,
    )
    explain: bool = flag(False, "Give the three words that moved each prediction most. About 15 times the work.")


@dataclass(frozen=True, kw_only=True)
class HardwareFlags:
    """Hardware. Several machines are set up by the `TF_CONFIG` environment variable."""

    engine: Literal["auto", "estimator", "strategy", "jax"] = flag(
        "auto",
        "`TPUEstimator` (TensorFlow 2.15 only), `tf.distribute` or JAX. `auto` takes JAX for an accelerator that only "
        "JAX sees, and else the first that can serve.",
    )
    compile_for_tpu: str | None = flag(
        None, "Train nothing: compile the step for a TPU such as `v5e-8`, and print whether it fits. Needs no TPU."
    )
    use_tpu: bool | None = flag(None, "Run on a TPU. Default: true if `--tpu` is given.")
    tpu: str | None = flag(None, "`local` on a TPU VM, a TPU's name or its `grpc://` address.", aliases=("tpu_name",))
    tpu_zone: str | None = flag(None, "The zone of a named TPU.")
    gcp_project: str | None = flag(None, "The project of a named TPU.")
    master: str | None = flag(None, "A TPU's address, in place of `--tpu`.")
    tpu_job_name: str | None = flag(None, "The name of the TPU workers' job.")
    num_hosts: int = flag(1, "TPU hosts, for the `estimator` and `jax` engines.", least=1)
    num_core_per_host: int | None = flag(
        None, "TPU cores a host (default 8), or GPUs to use (default all), or virtual CPU devices.", least=1
    )
    num_tpu_cores: int | None = flag(None, "TPU cores in all, for the `estimator` engine.", least=1)
    iterations: int = flag(1000, "Steps in one TPU loop.", aliases=("iterations_per_loop",), least=1)
    use_bfloat16: bool = flag(False, "Compute the encoder in bfloat16. Weights and updates stay float32.")
    train_in_bfloat16: bool = flag(False, "The same for training steps alone. Scores and predictions stay float32.")
    seq_bucket_lengths: tuple[int, ...] | None = flag(
        None, "Use static shapes: pad each batch to the first of these lengths that fits.", least=1
    )
    emit_position_ids: bool = flag(False, "Feed BERT's position ids with each batch, rather than make them on device.")

    @property
    def uses_tpu(self) -> bool:
        return bool(self.tpu) if self.use_tpu is None else self.use_tpu


@dataclass(frozen=True, kw_only=True)
class PretrainingFlags:
    """Pretraining."""

    pretrain_records: str | None = flag(None, "TFRecords in BERT's pretraining schema, in place of texts.", path=True)
    pretrain_steps: int = flag(1000, "Updates to make.", least=1)
    pretrain_batch_size: int = flag(32, "Examples an update.", least=1)
    pretrain_learning_rate: float = flag(1e-4, "The peak rate.", least=0)
    pretrain_warmup_proportion: float = flag(0.1, "Warm-up as a share of all steps.", least=0, most=1)
    masked_lm_prob: float = flag(0.15, "The share of tokens to predict.", above=0, below=1)
    max_predictions_per_seq: int | None = flag(None, "The most masks in a record. Default: what it needs.", least=1)
    num_eval_examples: int | None = flag(None, "Records held out. Default: a tenth, up to 1000.", least=0)


@dataclass(frozen=True, kw_only=True)
class DistillationFlags:
    """Labelling and distillation."""

    label_records: str | None = flag(None, "TFRecord shards of token ids to label, in place of texts.", path=True)
    label_embeddings: bool = flag(False, "Also write each example's pooled embedding.")
    student: str = flag(
        "bilstm",
        "The kind of student. `ngram` is the smallest and fastest, and `transformer` the closest to the teacher. "
        "`auto`, which `--auto` sets, takes the first of those two that is good enough.",
        choices=ChainMap(dict.fromkeys(("transformer", "auto"), ""), STUDENTS),
    )
    student_layers: int | None = flag(
        None, "How many of the teacher's layers a `transformer` student has. Default: a third.", least=1
    )
    student_hidden_size: int = flag(64, "A BiLSTM's units a direction, or a CNN's filters a width.", least=1)
    student_dropout: float = flag(0.1, "The dropout of a BiLSTM or a CNN.", least=0, below=1)
    augment_to: int | None = flag(
        None,
        "Add variations of the texts, labelled by the teacher, until the student has this many rows. Default: up to "
        "20,000 for `ngram` and `transformer`, and none for the others.",
        least=0,
    )
    distill_alpha: float = flag(0.1, "The hard labels' share of the loss; 1 ignores the teacher.", least=0, most=1)
    distill_temperature: float | None = flag(
        None, "Match probabilities softened by this. Default: squared error on logits; 2 for multi-label.", above=0
    )
    distill_steps: int | None = flag(
        None, "Updates to make. Default: 3 epochs, and at least 600, or 100 for a transformer.", least=1
    )
    distill_batch_size: int | None = flag(None, "Examples an update. Default: 64, or 32 for a transformer.", least=1)
    distill_learning_rate: float | None = flag(
        None, "The peak rate. Default: 0.001. For a transformer it is 0.0003, or less for a wide one.", least=0
    )

    @property
    def may_augment(self) -> bool:
        return self.student in ("ngram", "transformer", "auto") if self.augment_to is None else self.augment_to > 0

    @property
    def idle(self) -> tuple[str, ...]:
        """The flags that mean nothing to this kind of student."""
        sizes = ("student_hidden_size", "student_dropout")
        if self.student == "ngram":
            steps = (
                "distill_alpha",
                "distill_temperature",
                "distill_steps",
                "distill_batch_size",
                "distill_learning_rate",
            )
            return ("student_layers", *sizes, *steps)
        return sizes if self.student in ("transformer", "auto") else ("student_layers",)


@dataclass(frozen=True, kw_only=True)
class ExportFlags:
    """Export."""

    quantize: bool = flag(False, "Make the portable model int8: a quarter of the size, and a few answers change.")
    trim_vocabulary: bool = flag(
        False,
        "Leave out of the portable model the rare tokens that your texts lack, most of a multilingual model's size. "
        "Other words are then read in smaller pieces.",
    )


@dataclass(frozen=True, kw_only=True)
class ServingFlags:
    """Serving."""

    serve: bool = flag(False, "Answer over HTTP with the model of `--output_dir`, until stopped.")
    port: int | None = flag(
        None,
        "The port to listen on; 0 takes a free one. Default: 8000 for `--serve`, and a free one for `--do_annotate`.",
        least=0,
        most=65535,
    )
    host: str = flag("127.0.0.1", "The address to serve on. The default is reached from this machine alone.")
    cors_origins: tuple[str, ...] | None = flag(None, "Sites whose pages may call the server, each with its scheme.")
    root_path: str | None = flag(None, "The sub-path, such as `/tickets`, if a proxy passes it on with each request.")
    max_bytes: int = flag(MOST_BYTES, "The largest body of a request.", least=1)
