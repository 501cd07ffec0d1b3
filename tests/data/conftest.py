import pytest
import tensorflow as tf


@pytest.fixture
def write_examples(tmp_path):
    """Writes dicts of lists with TensorFlow's own writer. A feature of None is left out."""

    def feature(values):
        kind = {float: "float_list", bytes: "bytes_list"}.get(type(values[0]) if values else None, "int64_list")
        return tf.train.Feature(**{kind: {"value": values}})

    def write(rows, compression=""):
        path = str(tmp_path / "given.tfrecord")
        with tf.io.TFRecordWriter(path, compression) as writer:
            for row in rows:
                features = {name: feature(values) for name, values in row.items() if values is not None}
                writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
        return path

    return write
