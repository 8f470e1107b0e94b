"""From the forms in which people keep captions to examples, in four steps.

1. `formats` turns any file into tables of records, and gives no field a meaning.
2. `fields` decides which field is the photo, the caption and the split.
3. `photos` finds the file that a name means.
4. `source` joins what the files of a folder say, with `discover` and `splits`.
"""
