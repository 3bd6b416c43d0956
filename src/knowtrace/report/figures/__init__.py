"""The report's figures."""

import io

import matplotlib
from matplotlib.figure import Figure

from knowtrace.report.document import Picture

DPI = 130

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # labels may contain $
        "font.size": 9,
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
        "figure.constrained_layout.hspace": 0.06,
    }
)


def make_picture(figure: Figure, name: str, caption: str) -> Picture:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
    return Picture(name, png.getvalue(), caption)
