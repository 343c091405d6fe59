"""Data-parallel training with TensorFlow, on one host or on a pod. On a pod `tpuvm run` starts it on worker 0."""

import os

import tensorflow as tf

STEPS, ROWS, FEATURES = 40, 32, 8


def connect() -> tf.distribute.Strategy:
    if os.environ.get("TPUVM_PLATFORM", "tpu") != "tpu":
        return tf.distribute.OneDeviceStrategy("/cpu:0")
    name = os.environ["TPU_NAME"]  # This is `local` on one host, and the workers' addresses on a pod.
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
    if name != "local":  # The chips are driven by a server on each worker.
        tf.config.experimental_connect_to_cluster(resolver)
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return tf.distribute.TPUStrategy(resolver)


def main() -> None:
    strategy = connect()
    replicas, truth = strategy.num_replicas_in_sync, tf.random.stateless_normal((FEATURES, 1), (0, 0))
    with strategy.scope():
        weights = tf.Variable(tf.zeros((FEATURES, 1)), aggregation=tf.VariableAggregation.MEAN)
    rows = tf.data.Dataset.from_tensor_slices(tf.random.stateless_normal((4096, FEATURES), (0, 1)))
    batches = iter(strategy.experimental_distribute_dataset(rows.repeat().batch(ROWS * replicas, drop_remainder=True)))

    def on_replica(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ weights - x @ truth))
        weights.assign_sub(0.1 * tape.gradient(loss, weights))  # The replicas' updates are averaged.
        return loss

    step = tf.function(lambda x: strategy.reduce("MEAN", strategy.run(on_replica, (x,)), axis=None))
    print(f"training on {replicas} replicas of {os.environ['TPU_NAME']}")
    for number in range(STEPS + 1):
        loss = step(next(batches))
        if number % 10 == 0:
            print(f"step {number:2d}  loss {float(loss):.4f}")


if __name__ == "__main__":
    main()
