"""Dense layers."""

from cnn_mr.graph.ops.op import Array


def dense_forward(x: Array, w: Array, b: Array, y: Array) -> None:
    y[:, :, 0, 0] = x.reshape(len(x), -1) @ w.reshape(len(b), -1).T + b


def dense_backward(dy: Array, w: Array, dx: Array) -> None:
    dx[...] = (dy[:, :, 0, 0] @ w.reshape(dy.shape[1], -1)).reshape(dx.shape)


def dense_gradient(x: Array, dy: Array, dw: Array, db: Array) -> None:
    dw[:] = (dy[:, :, 0, 0].T @ x.reshape(len(x), -1)).ravel()
    db[:] = dy.sum(axis=(0, 2, 3))
