"""The report as Markdown, HTML, LaTeX and CSV."""
