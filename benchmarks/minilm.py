"""Diagnose sentence-transformers/all-MiniLM-L6-v2 with a planted pair of merged units.

Needs `pip install torch transformers`, and downloads the model (90 MB) from the Hugging Face hub.
"""

import argparse
import itertools
import resource

import torch
from timing import duration, header, once, row
from transformers import AutoModel, AutoTokenizer

import symplateau as spl

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LAYER, PAIR = 3, (10, 700)
TOPICS = {
    "weather": ["Rain is falling on the coast", "A storm blew in from the west", "The fog has not lifted"],
    "cooking": ["The soup needs more salt", "Knead the dough and let it rise", "She fried two onions"],
    "travel": ["Our train leaves from the far platform", "The flight was delayed", "We lost a suitcase"],
    "music": ["The choir sang out of tune", "He is learning the cello", "The band played an encore"],
}
ENDINGS = ".", " this morning.", " again, as it happens."


class Classifier(torch.nn.Module):
    """The mean of the tokens' embeddings, and a linear head."""

    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, len(TOPICS))

    def forward(self, **tokens):
        mask = tokens["attention_mask"][..., None]
        return self.head((self.encoder(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))


@torch.no_grad()
def plant(block):
    """Let the second unit of the pair be a copy of the first, and share its outgoing weights."""
    (first, second), incoming, outgoing = PAIR, block.intermediate.dense, block.output.dense.weight
    incoming.weight[second], incoming.bias[second] = incoming.weight[first], incoming.bias[first]
    outgoing[:, second] = 0.3 * outgoing[:, first]
    outgoing[:, first] *= 0.7


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    model = Classifier()
    plant(model.encoder.encoder.layer[LAYER])
    texts = [start + end for starts in TOPICS.values() for start, end in itertools.product(starts, ENDINGS)]
    tokens = AutoTokenizer.from_pretrained(NAME)(texts, padding=True, return_tensors="pt")
    labels = torch.arange(len(TOPICS)).repeat_interleave(len(texts) // len(TOPICS))

    importing, (objective, theta) = once(lambda: spl.from_torch(model, tokens, labels, "cross_entropy"))
    diagnosing, report = once(lambda: spl.diagnose(objective, theta))
    printing, text = once(lambda: str(report))
    print(text)
    merged = [finding for finding in report.findings if finding.kind == "merged"]
    found = [(finding.layer, finding.units) for finding in merged] == [(LAYER, PAIR)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # kilobytes on Linux
    header(
        "Parameters", "Sentences", "Import", "Diagnosis", "Printing", "Peak memory", "Only the planted pair"
    )
    row(
        f"{objective.size:,}",
        len(texts),
        *map(duration, (importing, diagnosing, printing)),
        f"{peak:.1f} GB",
        found,
    )


if __name__ == "__main__":
    main()
