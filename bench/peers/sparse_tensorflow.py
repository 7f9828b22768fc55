"""The sparse workload on TensorFlow's parameter server, over gRPC.

A whole step is one run of a session, which sends the ids once. That is faster than a run for each half, and than
tf.function on a connected cluster.
"""

import sparse
import tensorflow as tf
from sparse import DIM, EPS, RATE, IDs, Rows

v1 = tf.compat.v1


def start(job: str, address: str) -> tf.distribute.Server:
    return tf.distribute.Server({"ps": [address], "worker": ["127.0.0.1:2223"]}, job_name=job, task_index=0)


class Client:
    def __init__(self, address: str, rows: int) -> None:
        v1.disable_eager_execution()
        self.worker = start("worker", address)
        with tf.device("/job:worker"):
            self.ids, self.grads = v1.placeholder(tf.int64, [None]), v1.placeholder(tf.float32, [None, DIM])
        with tf.device("/job:ps"):
            # tf.zeros would stay in the server's memory as a constant, beside each variable.
            values, sums = (tf.Variable(tf.raw_ops.Empty(shape=[rows, DIM], dtype=tf.float32, init=True)) for _ in range(2))
            pulled = tf.gather(values, self.ids)
        with tf.device("/job:worker"):
            # Gradients cannot leave before the rows that they come from have arrived.
            grads, self.rows = tf.identity_n([self.grads, pulled])
        with tf.device("/job:ps"):
            self.push = tf.raw_ops.ResourceSparseApplyAdagradV2(
                var=values.handle, accum=sums.handle, lr=RATE, epsilon=EPS, grad=grads, indices=self.ids
            )
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True  # it might drop that wait, as no data flows along it
        self.session = v1.Session(self.worker.target, config=config)
        self.session.run([values.initializer, sums.initializer])

    def step(self, ids: IDs, grads: Rows) -> Rows:
        return self.session.run([self.rows, self.push], {self.ids: ids, self.grads: grads})[0]


def main() -> None:
    args = sparse.parser(__doc__).parse_args()
    sparse.require_loopback_only()
    if args.address is None:
        server = start("ps", sparse.SERVER)
        sparse.announce()
        server.join()
    else:
        print(sparse.measure(Client(args.address, args.rows), args.rows, args.ids))


if __name__ == "__main__":
    main()
