"""Small data sets in four scripts, for every task, made of a few sentences about journeys."""

import json
import random
from dataclasses import dataclass

# Each language has its names, its places, the words of a sentence, a question and a separator.
LANGUAGES = {
    "chinese": (
        ("王芳", "李明", "赵小兰", "Tom"),
        ("杭州", "西安", "哈尔滨", "5号楼"),
        ("{name}", "在", "2020年", "去", "了", "{place}", "。"),
        "{name}去了哪里？",
        "",
    ),
    "english": (
        ("Anna", "Ben Okafor", "Zoë", "McKay"),
        ("Leeds", "New York", "Oslo", "Saint-Malo"),
        ("{name}", "didn't", "fly", "to", "{place}", "at", "10:30."),
        "Where did {name} go?",
        " ",
    ),
    "korean": (
        ("민수", "지영", "박서준", "하나"),
        ("부산", "제주도", "대전", "인천"),
        ("{name}도", "어제", "{place}에서", "놀았다."),
        "{name}도 어디에 갔나요?",
        " ",
    ),
    "hindi": (
        ("सीता", "अर्जुन", "मीरा", "कुणाल"),
        ("दिल्ली", "मुंबई", "पुणे", "जयपुर"),
        ("{name}", "ने", "कल", "{place}", "देखा।"),
        "{name} ने क्या देखा?",
        " ",
    ),
}
MARKUP = " <s>[SEP]</s> [CLS]  <|endoftext|> 🙂 "


@dataclass
class Story:
    text: str
    words: list[str]
    entities: list[list]
    question: str  # About the last sentence.
    places: list[int]  # The number of each sentence's place.


def story(language, sentences, chance):
    names, places, pattern, question, gap = LANGUAGES[language]
    text, words, entities, numbers = "", [], [], []
    for _ in range(sentences):
        name, number = chance.choice(names), chance.randrange(len(places))
        for part in pattern:
            text += gap if text else ""
            for key, value, kind in (("{name}", name, "PER"), ("{place}", places[number], "LOC")):
                if key in part:
                    entities.append([len(text), len(text) + len(value), kind])
            words.append(part.format(name=name, place=places[number]))
            text += words[-1]
        numbers.append(number)
    return Story(text, words, entities, question.format(name=name), numbers)


def stories(languages, lengths, seed):
    chance = random.Random(seed)
    return [story(language, length, chance) for length in lengths for language in languages]


def write_lines(path, records):
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    path.write_text("".join(lines), "utf-8")
    return path
