"""Cells of a CSV file."""


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from reading a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
