"""Reading and correcting a library's captions in a browser.

`server` runs `app`, which answers the scripts in `page/`. `report` writes a page without a server.
"""
