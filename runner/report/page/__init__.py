"""The HTML report. Python decides what the page says, as blocks, and `static/` draws them."""
