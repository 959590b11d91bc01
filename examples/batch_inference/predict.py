"""Classifies scikit-learn's digits in batches, on any cluster with a job named `worker`.

python examples/batch_inference/predict.py demo
"""

import argparse

import numpy as np
import tensor_operator
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cluster")
    parser.add_argument("--namespace")
    options = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    model = RidgeClassifier().fit(images, labels)

    # The model's arrays become part of the function, which is sent to each worker once.
    @tf.function(input_signature=[tf.TensorSpec([None, 64], tf.float64)])  # type: ignore[untyped-decorator]
    def classify(batch: tf.Tensor) -> tf.Tensor:
        return tf.argmax(batch @ model.coef_.T + model.intercept_, axis=1)

    with tensor_operator.connect(options.cluster, namespace=options.namespace) as cluster:
        digits = np.concatenate(list(cluster.map(classify, np.array_split(images, 100))))

    agreeing = np.sum(digits == model.predict(images))
    print(f"classified {len(digits)} images; {agreeing} agree with a local run")


if __name__ == "__main__":
    main()
