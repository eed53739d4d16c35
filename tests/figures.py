"""Drawing with no window, and reading back what was drawn."""

from contextlib import contextmanager
from unittest import mock

import matplotlib.pyplot as plt


@contextmanager
def without_windows():
    """`plt.show` lays out and draws the open figures, so that their faults show."""

    def show():
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()

    plt.switch_backend("agg")
    try:
        with mock.patch.object(plt, "show", show):
            yield
    finally:
        plt.close("all")


def drawn(ax, label):
    return [artist for artist in ax.get_children() if artist.get_label() == label]


def points_of(ax, label):
    [artist] = drawn(ax, label)
    return artist.get_xydata() if hasattr(artist, "get_xydata") else artist.get_offsets().data


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
