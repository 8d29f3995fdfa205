"""A text that takes over a minute to read, for tests of long recordings."""

STORY = (
    "A farmer lived with his daughter in a small house near the forest.",
    "Every morning she carried water from the well and gave it to the horses.",
    "One winter the snow was so deep that nobody could reach the village.",
    "They burned the old chairs to keep the kitchen warm through the night.",
    "On the seventh day a stranger knocked and asked for a piece of bread.",
    "Although there was little left, the girl put a plate on the table.",
    "The man thanked her and told them about his travels across the ocean.",
    "He had seen cities with golden towers and mountains that touched the clouds.",
    "When the sun came back, he walked away without saying where he was going.",
    "Under his pillow they found a letter and a heavy silver key.",
    "The letter described a garden behind the church, with a door in its wall.",
    "In the spring they opened that door and discovered hundreds of apple trees.",
    "People came from every part of the country to buy the wonderful fruit.",
    "The family built a school and paid a teacher for all of the children.",
    "Many years later the daughter wrote a book about what had happened.",
    "You can still read it today in the library beside the station.",
)
