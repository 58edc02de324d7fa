"""`run`'s options beyond a Classifier's. A sink runs when the first option that names it is given."""

from typing import Annotated, Any

from ..core.options import about
from ..runtime.options import ClassifierOptions, Name
from ..runtime.types import MIN_SCORE

Text = str | None
Outlines = dict[Name, list[Any]]


class RunOptions(ClassifierOptions, kw_only=True, forbid_unknown_fields=True):
    model: Annotated[Text, about("Which of the config's models answers, unless a camera picks.")] = None
    min_score: Annotated[float, about("For a label to count in events.")] = MIN_SCORE
    debounce: Annotated[float | None, about("Seconds before an event starts. Default: 0.5.")] = None
    ignore: Annotated[list[str], about("A label that makes no events; repeatable.")] = []  # noqa: RUF012
    lines: Annotated[Outlines | None, about("By name: X1,Y1,X2,Y2 of a line to count crossings of.")] = None
    zones: Annotated[Outlines | None, about("By name: the corners of a zone to count stays in.")] = None
    annotate: Annotated[
        Text, about("Write an .mp4 video with boxes, lines and totals.", path=True, sink="annotation")
    ] = None
    snapshots: Annotated[
        Text, about("A folder for each event's best picture.", path=True, sink="snapshots")
    ] = None
    snapshots_mb: Annotated[float, about("The snapshots' size cap.", sink="snapshots")] = 1000
    mqtt: Annotated[Text, about("Publish events to mqtt://HOST/TOPIC or mqtts://.", sink="mqtt")] = None
    mqtt_ca: Annotated[
        Text, about("The certificate authority of an mqtts broker.", path=True, sink="mqtt")
    ] = None
    webhook: Annotated[Text, about("Post each event, as JSON, to this address.", sink="webhook")] = None
    modbus: Annotated[
        Text,
        about("Signal verdicts on a PLC's coils: HOST, or modbus://HOST:502/UNIT?coil=0.", sink="modbus"),
    ] = None
    jsonl: Annotated[Text, about("Write JSON lines to this file; - is stdout.", path=True, sink="lines")] = (
        None
    )
    events: Annotated[bool, about("Write events, not every result.", sink="lines")] = False
    history: Annotated[
        Text, about("Keep events and totals in this SQLite file.", path=True, sink="history")
    ] = None
    history_days: Annotated[float, about("How long the history keeps events.", sink="history")] = 400
    history_mb: Annotated[float, about("The history's size cap.", sink="history")] = 1000
    spot_checks: Annotated[
        Text, about("A folder for ten random crops a day, to label.", path=True, sink="spot_checks")
    ] = None
    drift_hours: Annotated[
        float, about("For how long doubts last before a model is worth a check. 0 does not watch.")
    ] = 24
    camera: Annotated[Text, about("The camera that the sources are of; a config's gives its regions.")] = None
    start: Annotated[Text, about("When the video began, such as '2025-03-12 08:30'.")] = None
    http: Annotated[int | Text, about("Serve the live view and requests on PORT or HOST:PORT.")] = None
    anonymous: Annotated[bool, about("Let anyone who can reach --http use it, with no login.")] = False
    frigate: Annotated[Text, about("Give sub labels to the objects of the Frigate at this address.")] = None
    frigate_labels: Annotated[
        Text | list[str], about("Which of its objects, such as bird,dog. Default: all but people.")
    ] = None
    frigate_ca: Annotated[Text, about("Frigate's self-signed certificate.", path=True)] = None
