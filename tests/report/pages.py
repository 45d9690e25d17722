"""Makes runs, and reads their reports as a browser would."""

from html.parser import HTMLParser
from xml.etree import ElementTree

from lit_bert.cli.main import main
from tests.helpers import SAMPLES, SMALL, lit_bert

DATA = {
    "classify": ("reviews_val.tsv", "reviews_test.tsv"),
    "tag": ("entities_val.txt", "entities_val.txt"),
    "segment": ("words_val.txt", "words_val.txt"),
    "span": ("questions_val.jsonl", "questions_val.jsonl"),
    "seq2seq": ("titles_val.tsv", "titles_val.tsv"),
    "lm": ("corpus_val.txt", "corpus_val.txt"),
}


def fit_options(run, task="classify", files=None):
    train, val = files or (SAMPLES / name for name in DATA[task])
    data = ("--data.train", train, *(("--data.val", val) if val else ("--data.val_share", 0)))
    return ("-c", f"task/{task}", *SMALL, *data, "--trainer.default_root_dir", run)


def fit(run, *options, task="classify", files=None):
    lit_bert("fit", *fit_options(run, task, files), "--trainer.max_epochs", 1, *options)
    return run


class Page(HTMLParser):
    """Every tag must be closed in order."""

    def __init__(self, html):
        super().__init__()
        self.html, self.builder, self.open = html, ElementTree.TreeBuilder(), []
        self.feed(html.strip())
        assert not self.open
        self.root = self.builder.close()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, dict(attrs))
        self.open.append(tag)
        if tag == "meta":
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)

    def texts(self, path):
        return [text(element) for element in self.root.findall(path)]

    @property
    def notes(self):
        return "\n".join(self.texts(".//p[@class='note']"))

    @property
    def charts(self):
        return [svg.get("aria-label") for svg in self.root.findall(".//figure/svg")]

    def cards(self, part="val"):
        """Each mistake's lines, by name."""
        return [
            dict(zip(map(text, card.iter("dt")), card.iter("dd"), strict=True))
            for card in self.root.findall(f".//section[@id='{part}']//article")
        ]


def text(element):
    return "".join(element.itertext())


def marked(element, tone):
    return [mark.text for mark in element.iter("mark") if tone in mark.get("class").split()]


def report(run):
    main(["report", str(run)])
    return Page((run / "report.html").read_text("utf-8"))
