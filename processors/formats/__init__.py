"""File formats to rows of cells. Nothing here knows which column is the text or the label."""
