"""The ``info`` blocks of a CAP message: its texts in each language, its codes and its figures."""

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any
from xml.etree.ElementTree import Element

import pandas as pd

from xdownscale.alerts.cap_areas import Areas
from xdownscale.alerts.cap_changes import Span
from xdownscale.alerts.cap_messages import CapMessage, cap_time, element
from xdownscale.alerts.export import json_value
from xdownscale.alerts.levels import SEVERITIES
from xdownscale.alerts.table import Spell
from xdownscale.alerts.wording import PROBABILITY, RuleWords, local_time, percent, reaching
from xdownscale.errors import InputError, choices

#: One text; or one for each level or hazard, each of which may be such a mapping again.
ByCase = str | Mapping[str, Any]
_SEVERITY = {"none": "Minor", "yellow": "Moderate", "orange": "Severe", "red": "Extreme"}
_AWARENESS_LEVELS = {
    "none": "1; green; Minor",
    "yellow": "2; yellow; Moderate",
    "orange": "3; orange; Severe",
    "red": "4; red; Extreme",
}
_HAZARDS_BY_TYPE = {
    "1; wind": ("wind", "gust", "gale"),
    "2; snow-ice": ("snow", "ice", "snow-ice"),
    "3; thunderstorm": ("thunderstorm",),
    "4; fog": ("fog",),
    "5; high-temperature": ("heat", "high-temperature"),
    "6; low-temperature": ("cold", "frost", "low-temperature"),
    "7; coastalevent": ("storm surge", "coastalevent"),
    "8; forest-fire": ("fire", "forest fire", "forest-fire"),
    "9; avalanches": ("avalanche", "avalanches"),
    "10; rain": ("rain",),
    "12; flooding": ("flood", "flooding"),
    "13; rain-flood": ("rain-flood",),
}
_AWARENESS_TYPES = {word: kind for kind, words in _HAZARDS_BY_TYPE.items() for word in words}
_RESPONSES = ("Shelter", "Evacuate", "Prepare", "Execute", "Avoid", "Monitor", "Assess", "None")
_TEXTS = ("headline", "description", "instruction", "all_clear", "unknown", "words")
_FIELDS = ("level", "event", "place", "peak", "chance", "onset", "end")


@dataclass(frozen=True)
class InfoWriter:
    """Writes the blocks of one run. The fields are `to_cap`'s options, and facts of the run."""

    texts: Mapping[str, Mapping[str, Any]]
    response: ByCase
    parameters: Mapping[str, ByCase]
    sender_name: str
    web: str | None
    contact: str | None
    zone: tzinfo
    areas: Areas
    sent: pd.Timestamp
    init_time: pd.Timestamp | None
    attrs: Mapping[Any, Any]

    def infos(self, example: Spell, span: Span) -> list[Element]:
        """A block for each language. ``example`` is any spell of the same place and rule."""
        if span.level == "none" or isinstance(span.source, Spell):
            return [self._info(language, example, span) for language in self.texts]
        infos = copy.deepcopy(list(span.source.infos))
        times = self._times(span) | {"urgency": self._urgency(span)}
        for part in (part for info in infos for part in info):
            part.text = times.get(part.tag, part.text)
        return infos

    def _info(self, language: str, example: Spell, span: Span) -> Element:
        rule, texts, warned = example.rule, self.texts[language], span.level in SEVERITIES
        dim, position = next(iter(example.at.items()))
        place = str(example.row[dim])
        fields = _fields(span, rule, place, texts.get("words", {}))
        for key, time in (("onset", span.onset), ("end", span.end)):
            fields[key] = f"{local_time(time, self.zone):%Y-%m-%d %H:%M %Z}"
        headline, description = self._english(span, fields)
        written = {"headline": headline, "description": description, "instruction": None}
        if warned:
            given = {key: _for_case(texts.get(key), rule, span.level) for key in written}
            written |= {key: text.format(**fields) for key, text in given.items() if text}
        elif text := texts.get("all_clear" if span.level == "none" else "unknown"):
            written["headline"] = text = text.format(**fields)
            written["description"] = f"{text} ({fields['onset']} - {fields['end']})"
        response = _for_case(self.response, rule, span.level) if warned else None
        named = {"place": place, "rule": example.row["rule"]} | self._parameters(span, rule)
        return element(
            "info",
            ("language", language),
            ("category", "Met"),
            ("event", fields["event"]),
            ("responseType", "AllClear" if span.level == "none" else response or "Monitor"),
            ("urgency", self._urgency(span)),
            ("severity", _SEVERITY.get(span.level, "Unknown")),
            ("certainty", _certainty(span.source)),
            *self._times(span).items(),
            ("senderName", self.sender_name),
            *written.items(),
            ("web", self.web),
            ("contact", self.contact),
            *(
                element("parameter", ("valueName", key), ("value", value))
                for key, value in named.items()
                if value is not None
            ),
            self.areas.block(position, fields["place"]),
        )

    def _parameters(self, span: Span, rule: RuleWords) -> dict[str, Any]:
        named: dict[str, Any] = {"level": span.level}
        if isinstance(spell := span.source, Spell):
            named[rule.chance.replace(" ", "_")] = json_value(spell.row["probability"])
            named["extent"] = "local" if spell.local else None
        kinds = (_AWARENESS_TYPES.get(name.lower()) for name in (rule.hazard, rule.usual_hazard))
        named["awareness_level"] = _AWARENESS_LEVELS.get(span.level)
        named["awareness_type"] = next(filter(None, kinds), None)
        named["init_time"] = None if self.init_time is None else cap_time(self.init_time)
        named["history"] = self.attrs.get("history")
        given = {key: _for_case(value, rule, span.level) for key, value in self.parameters.items()}
        return named | {key: value for key, value in given.items() if value is not None}

    def _english(self, span: Span, fields: Mapping[str, str]) -> tuple[str, str]:
        """The headline and the description, where the user gave none."""
        subject, source = "{event} warning for {place}".format(**fields), span.source
        about = "The {event} level for {place}".format(**fields)
        if isinstance(source, CapMessage):
            headline = f"The {fields['level']} {subject} is withdrawn"
            if source.notices[0].level == "unknown":
                headline = f"{about} is known again"
            period = "from {onset} to {end}".format(**fields)
            return headline, f"The newest forecast gives no {subject} {period}."
        headline = f"{fields['level'].capitalize()} {subject}" + " (local)" * bool(source.local)
        sentences = [f"Rule: {source.rule.criteria}.", *_findings(source)]
        sentences += [str(self.attrs["comment"])] if "comment" in self.attrs else []
        return f"{about} is unknown" if span.level == "unknown" else headline, " ".join(sentences)

    def _times(self, span: Span) -> dict[str, str]:
        return {"onset": cap_time(span.onset, self.zone), "expires": cap_time(span.end, self.zone)}

    def _urgency(self, span: Span) -> str:
        if span.level == "unknown":
            return "Unknown"
        if span.level == "none" or span.end < self.sent:
            return "Past"
        if span.onset <= self.sent:
            return "Immediate"
        return "Expected" if span.onset - self.sent <= pd.Timedelta(hours=1) else "Future"


def _certainty(source: Spell | CapMessage) -> str:
    """CAP defines its certainties as probabilities, which a share of members is not."""
    if isinstance(source, CapMessage) or source.row["chance_kind"] != PROBABILITY:
        return "Unknown"
    return "Likely" if source.row["probability"] > 0.5 else "Possible"


def _fields(span: Span, rule: RuleWords, place: str, words: Mapping[str, str]) -> dict[str, str]:
    """What a text can name, in the user's words where there are any."""
    level, peak, chance = span.level, "", ""
    if isinstance(source := span.source, CapMessage):
        level = source.notices[0].level
    else:
        peak = " ".join(words.get(word, word) for word in source.peak.split())
        if kind := source.row["chance_kind"]:
            share = " ".join(words.get(x, x) for x in percent(source.row["probability"]).split())
            chance = f"{words.get(kind, kind)} {share}"
    names = {"level": level, "event": rule.subject, "place": place}
    return {key: words.get(x, x) for key, x in names.items()} | {"peak": peak, "chance": chance}


def _findings(spell: Spell) -> Iterator[str]:
    """The figures of a spell, as sentences."""
    row = spell.row
    if row["level"] == "unknown":
        yield "There is too little data to judge: this does not mean that there is no danger."
        if row.get("coverage", 1) < 1:
            yield f"Complete data covers {percent(row['coverage'])} of the region."
        return
    if spell.peak:
        yield f"Peak: {spell.peak}."
    if "area" in row:
        yield f"Share of the area: {percent(row['area'])}."
    if spell.local:
        yield f"The event is {spell.local}."
    if spell.chances:
        chances = ", ".join(f"{name} {percent(one)}" for name, one in spell.chances.items())
        yield f"{reaching(spell.rule.chance).capitalize()} each threshold: {chances}."
    if spell.doubt:
        yield f"The level {spell.doubt}."


def _for_case(option: ByCase | None, rule: RuleWords, level: str) -> str | None:
    """The text for one rule at one level; None if the option has none."""
    while isinstance(option, Mapping):
        option = next((option[x] for x in (rule.subject, rule.hazard, level) if x in option), None)
    return option


def _all_texts(option: Any) -> list[Any]:
    if isinstance(option, Mapping):
        return [text for part in option.values() for text in _all_texts(part)]
    return [option]


def check_options(
    texts: Any, response: ByCase, parameters: Mapping[str, ByCase], *, unknown: bool
) -> None:
    """Refuse now what would otherwise fail only on the day of the first red or all-clear."""
    for one in _all_texts(response):
        if one not in _RESPONSES:
            raise InputError(f"Unknown CAP response {one!r}. {choices(str(one), _RESPONSES)}")
    if own := {"place", "rule", "level", "extent", "init_time"} & set(parameters):
        raise InputError(f"Later runs read the parameters {sorted(own)}. Choose other names.")
    if not isinstance(texts, Mapping) or not texts:
        raise InputError("Expected texts by language, like texts={'en': {'instruction': '...'}}.")
    for language, given in texts.items():
        if not re.fullmatch(r"[a-z]{2,3}(-[A-Za-z0-9]{1,8})*", str(language)) or not isinstance(
            given, Mapping
        ):
            raise InputError(
                f"texts= has {language!r}: {given!r}; expected a language such as 'it' or 'en-GB' "
                f"with a mapping of any of {', '.join(_TEXTS)}."
            )
        _check_texts(language, given, unknown)


def _check_texts(language: str, given: Mapping[str, Any], unknown: bool) -> None:
    needed = ["headline", "description", "all_clear", *["unknown"] * unknown]
    if language.partition("-")[0] != "en" and (lacking := [x for x in needed if x not in given]):
        raise InputError(
            f"texts[{language!r}] lacks {lacking}. Add them: only English has its own."
        )
    for key, option in given.items():
        if key not in _TEXTS:
            raise InputError(f"Unknown text {key!r}. {choices(key, _TEXTS)}")
        if key == "words":
            continue
        for text in _all_texts(option) if key in _TEXTS[:3] else [option]:
            try:
                text.format(**dict.fromkeys(_FIELDS, ""))
            except (LookupError, ValueError, AttributeError) as error:
                raise InputError(
                    f"texts[{language!r}] has the {key} {text!r}; expected a text that names in "
                    f"braces only {', '.join(_FIELDS)}."
                ) from error
