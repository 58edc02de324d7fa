"""What a program can see of gearshift, as plain data. `record.py` stores it, and the tests compare it."""

import importlib
import inspect
import json
import re
import shutil

import typer.main
from prometheus_client.parser import text_string_to_metric_families
from servers import Service, Subscriber, broker, mjpeg_camera, wait_for
from servers.console import Console

from gearshift import runtime
from gearshift.calibration import evaluate
from gearshift.cli.app import app
from gearshift.export import export, fit_ood
from gearshift.runtime import Classifier
from gearshift.training import train

from . import backbone

LADDER = {"backbone": backbone.NAME, "widths": [1, 0.5], "depths": [1, 0.5], "resolutions": [32], "steps": 46}
LONG_BOXES = [(0, 0, 96, 16), (0, 16, 96, 16), (32, 0, 64, 16)]
GEARS = [f"r{side}-{precision}" for side in (32, 16) for precision in ("fp32", "fp16", "int8")]


def names(*_):
    found = {}
    for package in ("runtime", "calibration", "training", "export", "teaching"):
        module = importlib.import_module(f"gearshift.{package}")
        found[package] = {name: _described(getattr(module, name)) for name in module.__all__}
    return found


def _described(thing):
    if inspect.isfunction(thing):
        return _parameters(thing)
    if not inspect.isclass(thing) or issubclass(thing, Exception):
        return {}
    special = ("__call__", "__enter__", "__exit__")
    members = {name: member for name, member in vars(thing).items() if name[0] != "_" or name in special}
    return {"()": _parameters(thing)} | {name: _described(member) for name, member in members.items()}


def _parameters(function):
    """Each one's default, and its place if it may be given by position."""
    found = {}
    for place, (name, each) in enumerate(inspect.signature(function).parameters.items()):
        found[name] = {} if each.default is each.empty else {"default": each.default}
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.VAR_POSITIONAL):
            found[name]["place"] = place
    return found


def flags(*_):
    return {
        name: {
            flag: {"switch": getattr(each, "is_flag", False), "repeats": each.multiple or each.nargs != 1}
            for each in command.params
            for flag in each.opts
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def _answers(results):
    return [{"raw_label": result.raw_label, "score": result.score, "ood": result.ood} for result in results]


def gears(folder, _):
    found = {}
    for gear in GEARS:
        with Classifier(folder / "colours", gear=gear, backend="cpu") as classifier:
            found[gear] = _answers(classifier.stream(folder / "frames"))
    return found


def adapters(folder, _):
    found = {}
    for adapt in ("stream", "lame", "tact"):
        with Classifier(folder / "colours", gear="r32-fp32", backend="cpu", adapt=adapt) as classifier:
            found[adapt] = _answers(classifier.stream(folder / "frames"))
    return found


def taught(folder, _):
    """Whole pictures, and long boxes, of which a centre crop sees little."""
    found = {}
    for gear in ("r32-fp32", "r16-int8"):
        with Classifier(folder / "taught", gear=gear, backend="cpu") as classifier:
            found[gear] = _answers(classifier.stream(folder / "frames"))
            found[f"{gear}, boxes"] = _answers(classifier.classify(folder / "stripes.png", LONG_BOXES))
    return found


def good_parts(folder, _):
    with Classifier(folder / "good-parts", backend="cpu") as classifier:
        results = list(classifier.stream(folder / "frames"))
    return [{"ood": True} if each.ood else {"ood": False, "label": each.label} for each in results]


def site(folder, scratch):
    copy = shutil.copytree(folder / "site", scratch / "site")
    with Console(copy, (folder / "site-token.txt").read_text()) as console:
        found = {
            "labels": wait_for(lambda: console.labels("door")),
            "site": console.ask("api/site"),
            "examples": console.ask("api/examples", model="door"),
            "versions": [console.ask("api/version", model="door", version=number) for number in (1, 2)],
        }
        console.post("use", model="door", version=1)
        wait_for(lambda: console.labels("door") != found["labels"] and console.labels("door"))
        return found | {"taught again": console.teach("door")["report"]["examples"]}


def _of_network(network, folder, scratch):
    found = {}
    for gear in export(network, scratch / "exported"):
        with Classifier(scratch / "exported", gear=gear, backend="cpu") as classifier:
            found[gear] = _answers(classifier(path) for path in sorted(folder.glob("photos/*/0.png")))
    return found


def frozen_network(folder, scratch):
    return _of_network(folder / "frozen.safetensors", folder, scratch)


def anyda_network(folder, scratch):
    return _of_network(folder / "anyda.safetensors", folder, scratch)


def checkpoint(folder, scratch):
    """Labels only: the last steps of training round differently on each machine."""
    shutil.copy(folder / "unfinished.checkpoint", scratch)
    train(folder / "photos", scratch / "unfinished", target=folder / "frames", **LADDER)
    answers = _of_network(scratch / "unfinished", folder, scratch)
    return {gear: [each["raw_label"] for each in results] for gear, results in answers.items()}


def config(folder, scratch):
    out = {"jsonl": scratch / "out.jsonl", "snapshots": scratch / "shots"}
    found = {}
    for kind in ("results", "events"):
        runtime.run(config=folder / "site.toml", events=kind == "events", mqtt=None, http=None, **out)
        lines = map(json.loads, out["jsonl"].read_text().splitlines())
        found[kind] = [
            _fields(line) | {key: line.get(key) for key in ("event", "region", "raw_label", "gear", "frame")}
            for line in lines
        ]
    return found | {"snapshots": sorted(path.name for path in out["snapshots"].iterdir())}


def reports(folder, scratch):
    bundle, photos = shutil.copytree(folder / "colours", scratch / "colours"), folder / "photos"
    found = {
        "build": runtime.build(bundle, backend="cpu"),
        "inspect": runtime.inspect(bundle, backend="cpu"),
        "doctor": runtime.doctor(scratch) | {"packages": {}},
        "eval": evaluate(bundle, photos, gear="r32-fp32", ood=folder / "frames", run_length=2, backend="cpu"),
        "fit_ood": fit_ood(bundle, photos, method="knn", false_alarms=0.2),
    }
    return _fields(found)


def _fields(data):
    """The keys, without the values."""
    if isinstance(data, dict):
        return {key: _fields(value) for key, value in data.items()}
    return [_fields(data[0])] if isinstance(data, list) and data and isinstance(data[0], dict) else {}


def service(folder, scratch):
    with (
        mjpeg_camera(folder / "view.jpg") as camera,
        broker(scratch) as mosquitto,
        Subscriber(mosquitto.port) as heard,
    ):
        (scratch / "site.toml").write_text(
            f"fps = 10\nhttp = 0\nmqtt = 'mqtt://127.0.0.1:{mosquitto.port}/site'\n"
            f"[cameras.'gate 1']\nsource = '{camera.url}'\nregions = {{ tray = [0, 0, 1, 1] }}\n"
            f"[cameras.yard]\nsource = '{camera.url}'"
        )
        with Service(folder / "colours", "--config", scratch / "site.toml") as running:
            for topic in ("site/gate%201/tray/label", "site/yard/label"):
                wait_for(lambda topic=topic: "start" in "".join(heard.on(topic)))
            paths = ("", "latest", "health", "metrics", "picture", "picture?camera=yard", "picture?camera=x")
            pages = {path: running.get(path) for path in paths}
            line = next(line for line in running.lines() if line["source"] == "yard")
            status = running.stop()
        wait_for(lambda: heard.on("site/availability")[-1] == "offline")
    metrics = {}
    for family in text_string_to_metric_families(pages["metrics"][1].decode()):
        for sample in family.samples if family.name.startswith("gearshift") else ():
            metrics[sample.name] = dict.fromkeys(sample.labels, True)
    return {
        "exit status": status,
        "line": _fields(line),
        "routes": {path: status for path, (status, _) in pages.items()},
        "pages": {path: _fields(json.loads(pages[path][1])) for path in ("latest", "health")},
        "metrics": metrics,
        "topics": {
            re.sub("/services/[^/]+", "/services/ID", topic): _payloads(topic, heard.on(topic))
            for topic, _ in heard.messages
            if "/image/" not in topic
        },
    }


def _payloads(topic, payloads):
    if topic.endswith("availability"):
        return {"online": "online" in payloads, "last": payloads[-1]}
    parsed = [json.loads(payload) for payload in payloads]
    if re.fullmatch("homeassistant/.*/config", topic):
        return {key: parsed[0].get(key) for key in ("unique_id", "state_topic")} | {
            "fields": _fields(parsed[0])
        }
    return {each.get("event", each.get("label")): _fields(each) for each in parsed}


OBSERVATIONS = [
    names,
    flags,
    gears,
    adapters,
    taught,
    good_parts,
    site,
    frozen_network,
    anyda_network,
    checkpoint,
    config,
    reports,
    service,
]
