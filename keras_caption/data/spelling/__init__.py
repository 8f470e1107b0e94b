"""How captions were written: `sentences` reads them, `learning` counts, and `stored` remembers."""
