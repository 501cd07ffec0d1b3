"""TensorBoard event files, written directly, so that the tensorboard package is needed only to view them."""

import os
import time
from collections.abc import Mapping

import tensorflow as tf

from xltune.processors import files


class EventFile:
    def __init__(self, folder: str) -> None:
        self._path = files.join(folder, f"events.out.tfevents.{time.time():.6f}.{os.getpid()}")
        self._writer: tf.io.TFRecordWriter | None = None

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [tf.compat.v1.Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        contents: list[dict] = [{"step": step, "summary": tf.compat.v1.Summary(value=values)}]
        with files.writing(self._path):
            if self._writer is None:
                files.make_folder(files.folder_of(self._path))
                self._writer = tf.io.TFRecordWriter(self._path)
                # START makes TensorBoard drop the points that a killed run wrote from this step on.
                start = tf.compat.v1.SessionLog(status=tf.compat.v1.SessionLog.START)
                contents[:0] = [{"file_version": "brain.Event:2"}, {"step": step, "session_log": start}]
            for content in contents:
                self._writer.write(tf.compat.v1.Event(wall_time=time.time(), **content).SerializeToString())
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            with files.writing(self._path):
                self._writer.close()
