"""Reads a ServerDef, a cluster.json and some TF_CONFIGs with TensorFlow's own parsers."""

import json
import os
import sys

import tensorflow as tf
from google.protobuf import json_format

given = json.load(sys.stdin)
server = json_format.Parse(given["server_def"], tf.train.ServerDef())
itself = tf.train.ClusterSpec(server.cluster).as_dict()
read = [
    [server.job_name, server.task_index, server.port, itself],
    tf.train.ClusterSpec(json.loads(given["cluster"])).as_dict(),
]
for config in given["tf_configs"]:
    os.environ["TF_CONFIG"] = config
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    listed = resolver.cluster_spec().as_dict()
    read.append([resolver.task_type, resolver.task_id, resolver.master(), listed])
print(json.dumps(read))
