"""TensorBoard event files, written directly, so that the tensorboard package is needed only to view them."""

import os
import posixpath
import time
from collections.abc import Mapping

import tensorflow as tf

from data import files


class EventFile:
    def __init__(self, folder: str) -> None:
        self._path = posixpath.join(folder, f"events.out.tfevents.{time.time():.6f}.{os.getpid()}")
        self._writer: tf.io.TFRecordWriter | None = None

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [tf.compat.v1.Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        events = [tf.compat.v1.Event(wall_time=time.time(), step=step, summary=tf.compat.v1.Summary(value=values))]
        with files.writing(self._path):
            if self._writer is None:
                files.gfile.makedirs(posixpath.dirname(self._path))
                self._writer = tf.io.TFRecordWriter(self._path)
                events.insert(0, tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2"))
            for event in events:
                self._writer.write(event.SerializeToString())
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            with files.writing(self._path):
                self._writer.close()
