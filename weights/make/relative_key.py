"""Makes the BERTs with relative positions. Needs transformers 4: version 5 ignores the setting."""

from functools import partial

import transformers

import main
import wordpiece
from catalogue import BERT, CLASSIFY, labels, masked
from recipe import Recipe

RECIPES = {
    "bert-relative-key": Recipe(
        "BertForSequenceClassification",
        BERT | labels("weather", "garden", "kitchen") | {"position_embedding_type": "relative_key"},
        wordpiece.bert,
        [CLASSIFY],
    ),
    "bert-relative-key-query": Recipe(
        "BertForMaskedLM",
        BERT | {"position_embedding_type": "relative_key_query"},
        wordpiece.bert,
        [masked("[MASK]")],
    ),
}

if __name__ == "__main__":
    if not transformers.__version__.startswith("4."):
        raise SystemExit("this needs transformers 4: install requirements-4.txt in an environment of its own")
    main.main({name: partial(main.make, recipe=recipe) for name, recipe in RECIPES.items()})
