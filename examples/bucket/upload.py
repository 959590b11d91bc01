"""Puts the data that train.py reads into a bucket: upload.py CLUSTER s3://BUCKET/FOLDER"""

import argparse

import numpy as np
import tensor_operator
import tensorflow as tf
from sklearn.datasets import load_digits

FILES = 48

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cluster")
parser.add_argument("folder")
parser.add_argument("--namespace")
options = parser.parse_args()


def write(url: tf.Tensor, rows: tf.Tensor) -> bool:
    """Each record is 64 pixels and a label, a byte for each."""
    records = tf.data.experimental.to_variant(tf.data.Dataset.from_tensor_slices(rows))
    tf.raw_ops.DatasetToTFRecord(input_dataset=records, filename=url, compression_type="")
    return True


digits = load_digits()
rows = np.column_stack([digits.data, digits.target]).astype("uint8")
urls = [f"{options.folder}/digits-{number:02}.tfrecord" for number in range(FILES)]
parts = [tf.constant([row.tobytes() for row in part]) for part in np.array_split(rows, FILES)]
with tensor_operator.connect(options.cluster, namespace=options.namespace) as cluster:
    print("wrote", len(list(cluster.map(tf.function(write), urls, parts))), "files")
