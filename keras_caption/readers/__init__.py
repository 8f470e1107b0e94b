"""From the forms in which people keep captions to examples, by the rules of docs/caption-files.md.

1. `formats` turns any file into tables of records, and gives no field a meaning.
2. `columns` decides which field is the photo, the caption and the split, `annotations` takes them
   out of the records, and `lookup` finds the photo that a name means.
3. `discovery` does this for every file of a folder, and `precedence` decides which are read.
4. `examples` gives each photo its captions and its split. `results` does the same for `score`.

Every decision goes the same way: the option, if given; else a short list of names; else the only
candidate; else an error whose `choices` each settle it.
"""
