"""Reading and correcting a library's captions in a browser.

`server` serves the files in `page/`, and `report` writes a page that needs no server.
"""
