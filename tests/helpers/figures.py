"""Reading what a plot has drawn."""

from matplotlib.text import Text


def get_drawn_texts(ax):
    """Drawing fails on a name that is parsed as mathematics."""
    ax.figure.draw_without_rendering()
    return {text.get_text() for text in ax.findobj(Text)}
