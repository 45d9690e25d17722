"""Plain files that resemble another layout are still read as what they are."""

from lit_bert.tasks import SegmentData, TagData


def texts(kind, split, data):
    return [example.text for example in kind(**{split: data}).examples(split)]


def test_words_that_look_like_tags_or_like_a_header(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("维生素 B-12 很 重要\n这 B-52 是 飞机\n", encoding="utf-8")
    assert texts(SegmentData, "train", path) == ["维生素B-12很重要", "这B-52是飞机"]
    assert len(texts(TagData, "predict", path)) == 2
    path.write_text("文本\t标签\t很\t多\n", encoding="utf-8")
    assert texts(SegmentData, "train", path) == ["文本标签很多"]


def test_parts_of_speech_with_digits_do_not_number_sentences(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("word\tpos\ttag\nKim\tN1\tB-PER\nLee\tN1\tI-PER\nhas\tV1\tO\nleft\tV1\tO\n")
    assert texts(TagData, "train", path) == ["Kim Lee has left"]


def test_a_record_to_predict_is_its_text():
    records = [{"id": 1, "word": "京", "text": text} for text in ("去北京", "在南京")]
    assert texts(TagData, "predict", records) == ["去北京", "在南京"]


def test_a_span_with_a_type_is_not_label_studios():
    span = {"start": 1, "end": 3, "type": "LOC", "labels": ["checked"]}
    (example,) = TagData(train=[{"text": "去北京", "entities": [span]}]).examples("train")
    assert example.spans == [(1, 3, "LOC")]
