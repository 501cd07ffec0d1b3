import pytest
import tensorflow as tf

from xltune.processors import UserError
from xltune.training.engines.failures import plain_failures


@pytest.mark.parametrize(
    ("reason", "raised"),
    [
        ("File system scheme '[local]' not implemented", UserError),
        ("No access to the file a/b", UserError),
        ("Could not compile the graph", tf.errors.UnimplementedError),
        ("Unsupported op while tiling", tf.errors.UnimplementedError),
    ],
)
def test_only_a_failure_about_a_file_is_told_as_one(reason, raised):
    with pytest.raises(raised), plain_failures():
        raise tf.errors.UnimplementedError(None, None, reason)
