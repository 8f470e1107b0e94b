"""From the forms in which people keep captions to examples, in five steps.

1. `formats` turns any file into tables of records, and gives no field a meaning.
2. `columns` decides which field is the photo, the caption and the split.
3. `lookup` finds the photo that a name means.
4. `discovery` does this for every file of a folder, and `accounting` checks what is left unused.
5. `examples` gives each photo its captions and its split. `results` does the same for `score`.
"""
