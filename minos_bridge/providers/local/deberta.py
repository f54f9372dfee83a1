"""The DeBERTa-v3 sequence classifier, in NumPy.

A batch's sequences lie end to end in one matrix with a row for each token, so nothing is padded, and each dense
layer is one matrix product. Only attention looks at the sequences one by one.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from . import cores
from .source import Architecture

Floats: TypeAlias = NDArray[np.float32]
Read: TypeAlias = Callable[[str], Floats]

_CACHE_FLOATS = 1 << 16  # a block of this many floats fits in the processor's cache


def _slices(length: int, step: int) -> list[slice]:
    step = max(1, step)
    return [slice(start, start + step) for start in range(0, length, step)]


class _Dense:
    def __init__(self, read: Read, *names: str) -> None:
        self.weight = np.concatenate([read(f"{name}.weight") for name in names])
        self.bias = np.concatenate([read(f"{name}.bias") for name in names])

    def __call__(self, x: Floats, threads: int, gelu: bool = False) -> Floats:
        out = np.empty((len(x), len(self.bias)), np.float32)

        def fill(columns: slice) -> None:
            part = np.matmul(x, self.weight[columns].T, out=out[:, columns])
            part += self.bias[columns]
            if gelu:
                _gelu(part)

        cores.share(fill, _slices(len(self.bias), -(-len(self.bias) // threads)), threads)
        return out


class _Norm:
    def __init__(self, read: Read, name: str, epsilon: float) -> None:
        self.weight, self.bias, self.epsilon = read(f"{name}.weight"), read(f"{name}.bias"), epsilon

    def __call__(self, x: Floats) -> Floats:
        """Normalise each row, in place."""
        x -= x.mean(axis=1, keepdims=True)
        x *= ((np.einsum("ij,ij->i", x, x) / x.shape[1] + self.epsilon) ** -0.5)[:, None]
        x *= self.weight
        x += self.bias
        return x


def _gelu(x: Floats) -> Floats:
    """GELU, in place. NumPy has no `erf`; this sigmoid of an odd polynomial is within 0.00003 of it."""
    for rows in _slices(len(x), _CACHE_FLOATS // x.shape[1]):
        block = x[rows]
        near = block.clip(-8.0, 8.0)
        square = near * near
        gate = square * 0.00070303358
        gate -= 0.07401129204
        gate *= square
        gate -= 1.59501576853
        gate *= near
        np.exp(gate, out=gate)
        gate += 1.0
        block /= gate
    return x


def _by_distance(x: Floats, table: Floats, others: int) -> Floats:
    """`[head, i, j]`: the product of token i with the table's row for the distance from i to j.

    Each token is multiplied with every distance, and a view that slides one place for each row picks the right ones.
    """
    count, middle = x.shape[1], table.shape[2] // 2
    products = x @ table[:, :, middle - count + 1 : middle + others]
    head, row, column = products.strides
    shape = (len(x), count, others)
    return np.ndarray(shape, np.float32, products, (count - 1) * column, (head, row - column, column))


class _Layer:
    def __init__(self, read: Read, name: str, architecture: Architecture, positions: Floats, threads: int) -> None:
        self.heads = architecture.heads
        own = f"{name}.attention.self"
        self.project = _Dense(read, f"{own}.query_proj", f"{own}.key_proj", f"{own}.value_proj")
        hidden = positions.shape[1]
        scale = (3 * hidden / self.heads) ** -0.5  # each of a score's three terms has one query in it
        self.project.weight[:hidden] *= scale
        self.project.bias[:hidden] *= scale
        queries, keys, _ = self._split(self.project(positions, threads)).swapaxes(2, 3)
        self.position_queries, self.position_keys = queries.copy(), keys.copy()
        self.merge = _Dense(read, f"{name}.attention.output.dense")
        self.merge_norm = _Norm(read, f"{name}.attention.output.LayerNorm", architecture.epsilon)
        self.widen = _Dense(read, f"{name}.intermediate.dense")
        self.narrow = _Dense(read, f"{name}.output.dense")
        self.narrow_norm = _Norm(read, f"{name}.output.LayerNorm", architecture.epsilon)

    def _split(self, projected: Floats) -> Floats:
        """`[query, key or value, head, token, feature]`."""
        return projected.reshape(len(projected), 3, self.heads, -1).transpose(1, 2, 0, 3)

    def __call__(self, x: Floats, edges: list[int], rows: NDArray[np.intp], first_only: bool, threads: int) -> Floats:
        projected = self._split(self.project(x, threads))
        if first_only:
            x = x[edges[:-1]]
        context = np.empty_like(x)
        by_head = context.reshape(len(x), self.heads, -1).swapaxes(0, 1)
        position_queries = self.position_queries.take(rows, axis=2)
        position_keys = self.position_keys.take(rows[::-1], axis=2)

        def attend(piece: tuple[int, slice]) -> None:
            number, heads = piece
            tokens = slice(edges[number], edges[number + 1])
            out = by_head[heads, slice(number, number + 1) if first_only else tokens]
            queries, keys, values = projected[:, heads, tokens]
            queries = queries[:, : out.shape[1]]
            # Keys run down and queries across, since NumPy reduces down a column faster than along a short row.
            scores = keys @ queries.swapaxes(1, 2)
            scores += _by_distance(keys, position_queries[heads], queries.shape[1])
            scores += _by_distance(queries, position_keys[heads], keys.shape[1]).swapaxes(1, 2)
            scores -= scores.max(axis=1, keepdims=True)
            np.exp(scores, out=scores)
            np.divide(scores.swapaxes(1, 2) @ values, scores.sum(axis=1)[:, :, None], out=out)

        groups = [_slices(self.heads, _CACHE_FLOATS // (end - start) ** 2) for start, end in pairwise(edges)]
        cores.share(attend, [(number, heads) for number, group in enumerate(groups) for heads in group], threads)
        attended = self.merge(context, threads)
        attended += x
        x = self.narrow(self.widen(self.merge_norm(attended), threads, gelu=True), threads)
        x += attended
        return self.narrow_norm(x)


def _position_rows(architecture: Architecture) -> NDArray[np.intp]:
    """The position table's row for each distance from key to query, the most negative first."""
    distance = np.arange(1 - architecture.window, architecture.window)
    exact = architecture.buckets // 2
    far = np.log(np.maximum(abs(distance), exact) / exact) / np.log((architecture.max_distance - 1) / exact)
    bucket = np.where(abs(distance) <= exact, distance, np.sign(distance) * (np.ceil(far * (exact - 1)) + exact))
    return (bucket + architecture.buckets).clip(0, 2 * architecture.buckets - 1).astype(np.intp)


class Deberta:
    """A classifier's weights, and its forward pass."""

    def __init__(self, weights: Path, architecture: Architecture) -> None:
        self._rows = _position_rows(architecture)
        with safe_open(weights, "np") as stored, cores.take_from_blas() as threads:

            def read(name: str) -> Floats:
                return np.asarray(stored.get_tensor(name), np.float32)

            # By far the largest table, and a call reads few of its rows, so it stays in the type it is stored in.
            self._words = stored.get_tensor("deberta.embeddings.word_embeddings.weight")
            self._words_norm = _Norm(read, "deberta.embeddings.LayerNorm", architecture.epsilon)
            positions = read("deberta.encoder.rel_embeddings.weight")
            _Norm(read, "deberta.encoder.LayerNorm", architecture.epsilon)(positions)
            self._layers = [
                _Layer(read, f"deberta.encoder.layer.{number}", architecture, positions, threads)
                for number in range(architecture.layers)
            ]
            self._pool, self._classify = _Dense(read, "pooler.dense"), _Dense(read, "classifier")

    def logits(self, sequences: Sequence[Sequence[int]]) -> Floats:
        """One row of logits for each sequence of token ids."""
        edges = [0, *accumulate(map(len, sequences))]
        longest, middle = max(map(len, sequences)), len(self._rows) // 2
        rows = self._rows[middle - longest + 1 : middle + longest]
        x = self._words_norm(self._words[list(chain.from_iterable(sequences))].astype(np.float32))
        with cores.take_from_blas() as threads:
            for layer in self._layers:
                x = layer(
                    x, edges, rows, layer is self._layers[-1], threads
                )  # the classifier reads only the first token
            return self._classify(self._pool(x, threads, gelu=True), threads)
