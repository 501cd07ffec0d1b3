"""What `--select_metric` may name, and which way each metric is better."""

from xltune.processors import Task, UserError


def checked_metric(given: str | None, task: Task) -> str:
    """The metric that the flag names, with or without its prefix. Default: the task's headline one."""
    names = ("eval_loss", *task.rules.metric_names(len(task.labels)))
    metric = f"eval_{given.removeprefix('eval_')}" if given else task.metric
    if metric not in names:
        raise UserError(f"--select_metric={given} is not a metric of this task. Use one of {', '.join(names)}.")
    return metric


def plain_metric(task: Task) -> str:
    """The one by which a model is set against simpler ones. For numbers it is the error, in the labels' own units."""
    return task.metric if task.labels and task.metric != "eval_loss" else task.rules.guess_metric


def lower_is_better(name: str) -> bool:
    return name in ("eval_loss", "eval_mse", "eval_mae", "masked_lm_loss")


def metric_title(name: str) -> str:
    """As a sentence has it, such as "macro F1"."""
    if name == "eval_mae":
        return "typical error"
    return name.removeprefix("eval_").replace("_", " ").replace("f1", "F1")
