"""Label files as people save them."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gearshift.export.labels import read_labels
from gearshift.runtime import GearshiftError

CLEAN = ["cat", "crème brûlée", "hot dog"]
FORMS = [
    "A\nB\nC",
    "\ufeffA \r\n\r\nB\r\nC\r\n\r\n",
    "A\rB\rC\r",
    "# my labels\nlabel\nA\nB\nC\n",
    '"A"\n"B"\n"C"\n',
    "A,,\nB,,\nC,,\n,,\n",
    "A;B;C\n",
    "A, B, C",
    "0 A\n1 B\n2 C\n",
    "index name\n2  C\n0  A\n1  B\n",
    "1. A\n2. B\n3. C\n",
    "names:\n  0: A\n  1: 'B'\n  2: C\n",
    "0\tA\n1\tB\n2\tC\n",
    "sep=;\nMy labels;\nid;name\n1;A\n2;B\n3;C\n",
    "class_name,class_id\nC,2\nA,0\nB,1\n",
    ",label\n0,A\n1,B\n2,C\n",
    ",0\n0,A\n1,B\n2,C\n",
    "label,name\n2,C\n0,A\n1,B\n",
    "name,count\nA,3\nB,1\nC,2\n",
    "B 1\nA 0\nC: 2\n",
    "0,1,2\nA,B,C\n",
    "names: ['A', 'B', 'C']",
    "names: [A, B,\n  C]",
    "index\twnid\tname\n0\tn00000001\tA\n1\tn00000002\tB\n2\tn00000003\tC\n",
    "n00000001 A\nn00000002 B\nn00000003 C\n",
    '["A", "B", "C"]',
    '{"2": "C", "0": "A", "1": "B"}',
    '{"C": 2, "A": 0, "B": 1}',
    "{0: 'A',\n 1: 'B',\n 2: 'C'}",
    '{"0": ["n00000001", "A"], "1": ["n00000002", "B"], "2": ["n00000003", "C"]}',
    '[{"id": 2, "name": "C"}, {"id": 0, "name": "A"}, {"id": 1, "name": "B"}]',
    '{"categories": [{"id": 3, "name": "C"}, {"id": 1, "name": "A"}, {"id": 2, "name": "B"}]}',
    '[{"label": "A"}, {"label": "B"}, {"label": "C"}]',
    '[{"Label": 1, "class name": "B"}, {"Label": 0, "class name": "A"}, {"Label": 2, "class name": "C"}]',
    '{"model_type": "vit", "id2label": {"0": "A", "1": "B", "2": "C"}}',
]


@pytest.fixture
def read(tmp_path):
    def read(text, classes=3):
        (tmp_path / "labels.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_labels(tmp_path / "labels.txt", classes)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_labels(read, form):
    labels, class_ids = read(form.translate(dict(zip(b"ABC", CLEAN, strict=True))))
    assert labels == CLEAN and bool(class_ids) == ("n00000001" in form)


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "10", "2"],
        ["30 mph", "50 mph", "70 mph"],
        ["1 star", "2 stars", "3 stars"],
        ["2 people", "1 person", "3 dogs"],
        ["zone 0", "zone 1", "zone 2"],
        ["7 up", "cola", "water"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "cock"],
        ["a, b", "c, d", "e, f"],
        ["[none]", "#1", "a/b;c"],
    ],
)
def test_labels_that_look_like_structure_stay_whole(read, labels):
    assert read("\n".join(labels))[0] == labels
    assert read("\n".join(f"{index} {label}" for index, label in enumerate(labels)))[0] == labels
    assert read("\n".join(f"{index}\t{label}" for index, label in enumerate(labels)))[0] == labels
    assert read("\n".join(f'{index},"{label}"' for index, label in enumerate(labels)))[0] == labels


def test_one_line_that_looks_like_a_heading(read):
    assert read("no,yes", 2)[0] == ["no", "yes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\n", "3 classes, but there are 2 labels"),
        ("a\nb\nc\nd\n", "3 classes, but there are 4 labels"),
        ("", "there are 0 labels"),
        ("label\na\nb\n", "'label' may be a heading"),
        ("0 a\n1 b\n3 c\n", "there is no 2"),
        ("0,a\n1,b\n1,c\n", "there is no 2"),
        ("0 a\nb\n2 c\n", "some have none"),
        ("0,a\nb\n2,c\n", "some have none"),
        ("0,a\n1,\n2,c\n", "label 1 is empty"),
        ("0\ta\tx\n1\tb\ty\n2\tc\tz\n", "several columns"),
        ('["a", "b", "c"', "not valid JSON"),
        ('[{"a": 1}, {"b": 1}, {"c": 1}]', "is not a label"),
        ("a\nb\nc".encode("utf-16"), "Save it as UTF-8"),
        ("a\nb\né".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_doubt_is_a_message(read, text, message):
    with pytest.raises(GearshiftError, match=message):
        read(text)


@settings(max_examples=500, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(FORMS),
    st.integers(0, 60),
    st.integers(0, 9),
    st.text("01\"',;\t\n\0 :{[]}x-.", max_size=4),
)
def test_a_damaged_file_gives_labels_or_our_own_error(read, form, at, cut, junk):
    with suppress(GearshiftError):
        labels, _ = read(form[:at] + junk + form[at + cut :])
        assert len(labels) == 3 and all(labels)
