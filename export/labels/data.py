"""Labels in a list or a mapping, as JSON and Python hold them."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

NUMBER = re.compile(r"[0-9]{1,9}(\.0*)?")
WORDNET_ID = re.compile(r"n[0-9]{8}")
OBJECT_KEYS = (  # for the label, and for its index
    ("displayname", "name", "classname", "labelname", "label", "class", "category"),
    ("index", "idx", "id", "classid", "labelid", "categoryid", "label", "class"),
)


class Unclear(Exception):
    """What is wrong with the labels, wherever they came from."""


def from_data(data: Any) -> list[str]:
    """A list, a table from index to label or back, or a Hugging Face config."""
    if isinstance(data, Mapping):
        inner = [data[key] for key in ("id2label", "labels", "names", "classes", "categories") if key in data]
        if inner and isinstance(inner[0], Mapping | list):
            data = inner[0]
    if not isinstance(data, Mapping):
        if isinstance(data, str) or not hasattr(data, "__len__"):
            raise Unclear("it is neither a list of labels nor a table of them.")
        objects = len(data) and all(isinstance(each, Mapping) for each in data)
        return _from_objects(data) if objects else [_name(each) for each in data]
    if all(type(index) is int for index in data.values()):
        return in_order(list(data.values()), list(map(_name, data)))
    if all(NUMBER.fullmatch(str(index)) for index in data):
        return in_order([int(float(index)) for index in data], list(map(_name, data.values())))
    raise Unclear("its table has no indices.")


def parsed(text: str) -> Any:
    """JSON, or what Python prints for a list or a dict."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise Unclear(f"it is not valid JSON ({error}).") from None


def in_order(indices: list[int], names: list[str]) -> list[str]:
    first = int(0 not in indices)
    if lacking := set(range(first, first + len(indices))) - set(indices):
        raise Unclear(f"its indices skip or repeat: there is no {min(lacking)}.")
    return [name for _, name in sorted(zip(indices, names, strict=True))]


def _from_objects(objects: Any) -> list[str]:
    """Such as {"id": 4, "name": "red"}. Without ids, they are in order."""
    rows = [{re.sub("[ _-]", "", str(key).lower()): value for key, value in each.items()} for each in objects]
    name, index = (next((key for key in keys if all(key in row for row in rows)), "") for keys in OBJECT_KEYS)
    if not name:
        raise Unclear(f"{str(objects[0])[:60]} is not a label. Give each object a 'name'.")
    names = [_name(row[name]) for row in rows]
    if index not in ("", name) and all(NUMBER.fullmatch(str(row[index])) for row in rows):
        return in_order([int(float(row[index])) for row in rows], names)
    return names


def _name(value: Any) -> str:
    # Keras pairs each label with its WordNet id.
    if isinstance(value, list) and len(value) == 2 and WORDNET_ID.fullmatch(str(value[0])):
        return f"{value[0]} {value[1]}"
    if value is None or isinstance(value, Mapping | list | tuple):
        raise Unclear(f"{str(value)[:60]} is not a label.")
    return str(value).strip()
