"""What `general` can say around a name, and the kinds of page that it tells apart.

A phrase is measured as what it adds to a text's embedding, averaged over a few subjects.
"""

from __future__ import annotations

# For each class of names: subjects to measure with, and the settings that may follow such a name.
SETTINGS = {
    "mammal": (
        "dog, fox, antelope",
        "in the grass, lying in the grass, in the snow, in the water, on a beach, in a forest, "
        "in a tree, on a rock, on a dirt road, on the pavement, on a couch, on a bed, on a carpet, "
        "on a wooden floor, on a blanket, behind a fence, in a cage, on a leash, in a car, "
        "among leaves, on a white background",
    ),
    "primate": (
        "monkey, lemur, chimpanzee",
        "in a tree, in the grass, on a rock, among leaves, in a cage",
    ),
    "bird": (
        "bird, finch, heron",
        "on a branch, in the grass, in the water, flying in the sky, on a beach, on a rock, "
        "in the snow, on a fence, at a feeder, in a cage, in a nest, among leaves, on the ground",
    ),
    "swimmer": (
        "fish, crab, starfish",
        "underwater, on a coral reef, in an aquarium, on the sand, on a rock, in the water, "
        "on the grass, on a plate, in a hand, on a white background",
    ),
    "crawler": (
        "beetle, lizard, snake",
        "on a leaf, on a flower, on a branch, on a rock, on the sand, in the grass, in the water, "
        "on a wall, in a hand, on a web, among dry leaves, on the ground, on a white background",
    ),
    "plant": (
        "flower, mushroom, plant",
        "in a garden, in a field, in a vase, in a pot, in the grass, on the forest floor, "
        "in a pond, in a hand, on a white background",
    ),
    "food": (
        "dessert, vegetable, stew",
        "on a plate, in a bowl, in a glass, in a cup, in a pan, in a basket, on a cutting board, "
        "at a market, on a tree, in a hand, on a white background",
    ),
    "vehicle": (
        "car, truck, cart",
        "on a street, on a road, in a parking lot, on the grass, in a field, in the snow, "
        "on a race track, on the tracks, in a showroom, on a white background",
    ),
    "craft": (
        "boat, ship, aircraft",
        "on the water, in a harbor, on a beach, in the sky, on a runway, in a museum",
    ),
    "place": (
        "building, tower, valley",
        "at night, at sunset, in the snow, in the fog, under a blue sky, by the water, "
        "in the mountains, among trees",
    ),
    "clothing": (
        "coat, hat, shoe",
        "on a mannequin, on a hanger, on the floor, on a white background, on a black background",
    ),
    "instrument": (
        "guitar, drum, trumpet",
        "in a case, on a stage, on a white background, on a black background",
    ),
    "object": (
        "tool, lamp, container",
        "on a wooden table, on a desk, on a shelf, on a wall, on the floor, in the grass, "
        "in a hand, in a kitchen, in a bathroom, in a living room, in a workshop, on a street, "
        "in the snow, on a white background, on a black background",
    ),
    "page": ("", ""),
    "sight": ("", ""),
    "person": ("", ""),
}

# What stands between a person and a name of each class. The other classes leave people out.
WITH_A_PERSON = {
    "mammal": "with",
    "bird": "with",
    "swimmer": "with",
    "crawler": "with",
    "plant": "with",
    "food": "with",
    "vehicle": "with",
    "clothing": "wearing",
    "instrument": "with",
    "object": "with",
}
PERSON_PROMPTS = ("a photo of a man with a {}", "a photo of a woman with a {}")
PERSON_SUBJECTS = "dog, fish, guitar, tool, hat, cake"

# Pictures that are made by hand, each with other ways to say so.
MEDIA = {
    "a painting": "a painting of a {}, an oil painting of a {}, a watercolor painting of a {}",
    "a drawing": "a pencil drawing of a {}, a simple black and white sketch of a {}, "
    "a doodle of a {}",
    "a cartoon": "a cartoon of a {}, clip art of a {}, a cartoon illustration of a {}",
}
MEDIA_SUBJECTS = "dog, house, woman, tree, car, bird"

# Names of pages and screens: the broader word, and texts that describe such a picture.
PAGES = {
    "chart": ("", "a chart, a graph of statistics, a chart of survey results"),
    "bar chart": ("chart", "a bar chart, a horizontal bar chart, a stacked bar chart of a survey"),
    "line chart": ("chart", "a line chart, a line graph of a trend over the years"),
    "pie chart": ("chart", "a pie chart, a donut chart with percentages"),
    "scatter plot": ("chart", "a scatter plot"),
    "infographic": ("chart", "an infographic"),
    "diagram": ("", "a diagram, a flowchart, a technical diagram with labels"),
    "floor plan": ("diagram", "a floor plan"),
    "document": ("", "a scanned document, a printed document, an official paper document"),
    "receipt": ("document", "a receipt, a scanned store receipt, a cash register receipt"),
    "invoice": ("document", "an invoice, a tax invoice"),
    "form": ("document", "a printed form to fill in"),
    "page of text": ("document", "a page of text, a page of a book, a typed letter"),
    "handwritten note": ("document", "a handwritten note, a page of handwriting"),
    "table of figures": ("document", "a table of numbers in rows and columns"),
    "sheet music": ("", "sheet music"),
    "screenshot": (
        "",
        "a screenshot, a screenshot of a program's window, a screenshot of a dialog box, "
        "a screenshot of a computer desktop, a screenshot of an installer, "
        "a screenshot of software settings, a screenshot of a boot menu",
    ),
    "screenshot of a web page": ("screenshot", "a screenshot of a web page, a website's homepage"),
    "screenshot of a phone": ("screenshot", "a screenshot of a phone app, a screenshot of a chat"),
    "screenshot of a terminal": ("screenshot", "a screenshot of a terminal with a command line"),
    "screenshot of code": ("screenshot", "a screenshot of source code"),
    "screenshot of a spreadsheet": ("screenshot", "a screenshot of a spreadsheet"),
    "screenshot of a video game": ("screenshot", "a screenshot of a video game"),
}
# Photos show these too, among other things, so they are less readily said.
PRINTED_THINGS = {
    "map": ("", "a map, a street map, a map of a country"),
    "computer screen": ("", "a blurry photo of a computer screen, a photo of a laptop's screen"),
    "logo": ("", "a logo"),
    "poster": ("", "a poster, a movie poster"),
    "book cover": ("", "a book cover"),
    "comic strip": ("", "a comic strip"),
    "menu": ("", "a restaurant menu"),
    "product label": ("", "a close-up of a product label, a nutrition facts label"),
    "QR code": ("", "a qr code"),
    "barcode": ("", "a barcode"),
    "crossword puzzle": ("", "a crossword puzzle"),
}

# What WordNet does not count as a thing, with its article.
SIGHTS = (
    "a sunset, a rainbow, fireworks, lightning, an aurora, a starry sky, a cloudy sky, a campfire, "
    "a fire, a waterfall, a city skyline, graffiti, a tattoo, an x-ray, a hand, a foot, an eye, "
    "a blurry photo, a dark photo, a blank picture"
)

# The only words for people. They keep a portrait from being named after what someone wears.
PEOPLE = {
    "person": "a photo of a person, a photo of a man, a photo of a woman, a portrait of a man, "
    "a portrait of a woman, a selfie, a close-up of a face, a photo of a boy, a photo of a girl, "
    "a photo of a baby, a photo of an old man, a photo of an old woman",
    "people": "a photo of people, a group photo, a photo of a family, a photo of a couple, "
    "a photo of a crowd, a photo of children, a photo of a wedding, a photo of a party",
}

# Keywords for where a photo was taken.
PLACES = (
    "beach, forest, mountains, field, garden, park, lake, river, sea, desert, snow, city, street, "
    "farm, kitchen, bathroom, bedroom, living room, office, restaurant, shop, market, "
    "museum, stadium, airport, train station, harbor, sunset, night"
)
PLACE_SUBJECTS = "person, dog, bag"
# Each is measured against the other.
SHELTERS = {
    "indoors": "a photo of a {} indoors, a photo of a {} in a room, a photo of a {} in a building",
    "outdoors": "a photo of a {} outdoors, a photo of a {} outside in daylight, "
    "a photo of a {} in nature",
}
SHELTER_SUBJECTS = "person, dog, bag, bird, machine, chair"
# Keywords for whole classes of names, where the lists have no such name.
CLASSES = "animal, clothing"


def listed(text: str) -> list[str]:
    return text.split(", ") if text else []
