"""Interactions with a known structure: genres, series that are taken in order, and a late hit."""

import functools

import numpy as np
import polars as pl

import pmfkit

GENRES, SIZE, HIT = 10, 30, 17


@functools.cache
def log():
    """A user mostly stays within one genre, and often the item after their last. Late users add the hit."""
    rng, rows = np.random.default_rng(0), []
    chances = 1 / np.arange(3, SIZE + 3)
    for user in range(900):
        item, time = 0, rng.integers(1000)
        for step in range(rng.integers(5, 16)):
            genre = user % GENRES if rng.random() < 0.85 else rng.integers(GENRES)
            fresh = genre * SIZE + rng.choice(SIZE, p=chances / chances.sum())
            item = item // SIZE * SIZE + (item + 1) % SIZE if step and rng.random() < 0.5 else fresh
            time += rng.integers(1, 100)
            is_hit = time > 1050 and rng.random() < 0.15
            rows.append(
                (user, HIT if is_hit else item, 10**9 + 1000 * time + user, 5 if item // SIZE == user % GENRES else 1)
            )
    table = pl.DataFrame(rows, ["user", "item", "time", "rating"], orient="row")
    return table.unique(["user", "item"], keep="first", maintain_order=True)


@functools.cache
def clicks():
    return pmfkit.fit(log().drop("rating"), pmfkit.Implicit(rank=12))


@functools.cache
def stars():
    noise = np.random.default_rng(0).integers(2, size=len(log()))
    return pmfkit.fit(log().with_columns((pl.col("rating") - noise).clip(1)), pmfkit.ALS(rank=8, regularization=3.0))
