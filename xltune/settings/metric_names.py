"""What `--select_metric` may name, and which way each metric is better."""

from xltune.processors import Task, UserError


def checked_metric(given: str | None, task: Task) -> str:
    """The metric that the flag names, with or without its prefix. Default: the task's headline one."""
    names = ("eval_loss", *task.rules.metric_names(len(task.labels)))
    metric = f"eval_{given.removeprefix('eval_')}" if given else task.metric
    if metric not in names:
        raise UserError(f"--select_metric={given} is not a metric of this task. Use one of {', '.join(names)}.")
    return metric


def lower_is_better(name: str) -> bool:
    return name in ("eval_loss", "eval_mse", "masked_lm_loss")


def metric_title(name: str) -> str:
    """As a sentence has it, such as "macro F1"."""
    return name.removeprefix("eval_").replace("_", " ").replace("f1", "F1")
