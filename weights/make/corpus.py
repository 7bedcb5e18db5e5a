"""The page of text that the tokenizers are trained on, and the texts that the cases draw from."""

ENGLISH = [
    "The orchard lies on the north side of the hill.",
    "In spring the bees work from one tree to the next.",
    "Marta keeps the ladders in the old stone barn.",
    "Her brother Jonas mends the fence when the wind drops.",
    "A late frost can take the whole crop in one night.",
    "They light small fires between the rows and wait for morning.",
    "Who counted the baskets? There were 48 on Monday and 127 on Friday!",
    "The train to Zürich stops here at 6:35, and again at 9:50.",
    "René sells quince jam and crème brûlée at the café.",
    "It's a long walk to the market, but the road is good.",
    "The children pick the low branches and eat half of them.",
    "We sent the first pears 🍐 to Ana in Málaga 🙂",
    "Rain is coming over the western ridge this evening.",
    "The press is older than the house, and it still works.",
    "This example is about the weather, the garden and the kitchen.",
    "translate English to German: the water is cold",
    "summarize: nothing much happens in the winter",
    "The user asks and the assistant answers.",
    "사과 나무 아래 바람이 분다.",
    "나무 아래 사과 🍐",
]

GERMAN = [
    "Der Garten liegt hinter dem Haus am Hang.",
    "Im Frühling fliegen die Bienen von Baum zu Baum.",
    "Marta stellt die Leitern in die alte Scheune.",
    "Ein später Frost kann die ganze Ernte kosten.",
    "Die Kinder pflücken die schönsten Birnen zuerst.",
    "Der Weg zum Markt ist weit, aber die Straße ist gut.",
    "Am Abend kommt der Regen über den Berg.",
    "Die Presse ist älter als das Haus und läuft noch immer.",
]

# Prefixes of these become the inputs whose hidden states are recorded.
SOURCE = "The bees in the orchard work from one tree to the next, and René waits at the café in the rain."
TARGET = "Die Bienen fliegen im Garten von Baum zu Baum."

# Single sentences of three lengths. A case takes the first of each list that gives a stable result.
SHORT = ["Rain.", "Good morning.", "The bees.", "It works.", "Who is it?", "One tree.", "Eat!", "The hill."]
MEDIUM = [
    "René is at the café.",
    "The pears 🍐 are good.",
    "We walk to Zürich.",
    "Ana says 사과 again.",
    "The crème is cold.",
    "Málaga is far 🙂",
    "Jonas mends the barn.",
    "The wind drops at night.",
]
LONG = [
    "The children wait in the barn for the rain to stop.",
    "Marta counted the baskets and sent them to the market.",
    "In the winter the old press stands in the kitchen.",
    "The road over the ridge is longer than the train line.",
    "Her brother lights a fire when the frost is coming.",
    "There were bees on the low branches this morning.",
    "The first crop of the spring is small, but it is good.",
    "They keep the ladders on the north side of the house.",
]

ACCENTED = "René sent 🍐 and crème to Zürich, 사과 too."
# Has characters that the corpus lacks, and some that the SentencePiece rules rewrite.
UNUSUAL = "The ﬁrst  piñata… 🚂 한글"
