"""Keras on TensorFlow, without the pages of log that they print as they start."""

import os

from l21.core.checks import InputError

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Its notice ignores the log level, and XLA does not need it.
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

import keras
import tensorflow as tf
from keras import ops

if keras.backend.backend() != "tensorflow":
    raise InputError(f"training needs Keras on TensorFlow, not {keras.backend.backend()}: set KERAS_BACKEND=tensorflow")

__all__ = ["keras", "ops", "tf"]
