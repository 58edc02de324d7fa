"""`POST /classify` and the Open Inference Protocol, with NVIDIA's own client."""

import base64
import json
import signal
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
import tritonclient.http as triton
from helpers import LABELS, colour_network, film, picture, png, set_accuracies, strange, write_image
from PIL import Image
from servers import Service, free_port, mjpeg_camera, wait_for
from tritonclient.utils import InferenceServerException

from gearshift.export import export
from gearshift.runtime import Classifier
from gearshift.runtime.inference.chain import Chain
from gearshift.runtime.inference.engines import MOST_ROWS
from gearshift.service.command import started
from gearshift.service.http.requests import MAX_BODY, MAX_WAITING

PASSWORD = "open sesame"
LOGIN = {"Authorization": f"Bearer {PASSWORD}"}
INFER = "v2/models/guarded/infer"


def post(service, path, body, **headers):
    status, reply = service.get(path, body, **LOGIN, **headers)
    return status, json.loads(reply)


def labels(service, path, body, **headers):
    status, reply = post(service, path, body, **headers)
    assert status == 200, reply
    return [each["label"] for each in reply["results"]]


def tensor(pictures, is_binary=True):
    given = triton.InferInput("image", [len(pictures)], "BYTES")
    given.set_data_from_numpy(np.array(pictures, object), is_binary)
    return [given]


def half_sent(service, length):
    url = urlsplit(service.url())
    connection = socket.create_connection((url.hostname, url.port), 20)
    head = f"POST /classify HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {PASSWORD}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
    return connection


@pytest.fixture(scope="module")
def service(guarded, tmp_path_factory):
    flags = "--gear=r64-fp32", "--http=0", "--cache", tmp_path_factory.mktemp("cache")
    with Service(guarded, *flags, GEARSHIFT_PASSWORD=PASSWORD) as service:
        wait_for(lambda: service.get("health", **LOGIN)[0] == 200)
        yield service
        assert service.stop() == 0 and "Traceback" not in service.log() and not service.lines()


@pytest.fixture
def client(service):
    with triton.InferenceServerClient(urlsplit(service.url()).netloc) as client:
        yield client


def test_a_picture_as_the_body_or_in_a_form_gives_what_a_classifier_does(service, guarded):
    both = np.hstack([picture("red"), picture("blue")])
    with Classifier(guarded, gear="r64-fp32") as classifier:
        expected = classifier.classify(both, [(0, 0, 80, 60), (0.5, 0, 0.5, 1)])
    _, reply = post(service, "classify?box=0,0,80,60&box=0.5,0,0.5,1", png(both))
    for got, result in zip(reply["results"], expected, strict=True):
        assert got.keys() >= json.loads(result.to_json()).keys()
        assert (got["label"], got["box"], got["ood"]) == (result.label, list(result.box), result.ood)
        assert got["score"] == pytest.approx(result.score, abs=1e-5)

    form = b'--x\r\nContent-Disposition: form-data; name="other"\r\n\r\n1\r\n--x\r\n'
    form += b'Content-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'
    kind = {"Content-Type": "multipart/form-data; boundary=x"}
    assert labels(service, "classify", form + png(picture("green")) + b"\r\n--x--\r\n", **kind) == ["green"]
    assert labels(service, "classify", iter([png(picture("red"))])) == ["red"]  # in chunks
    assert post(service, "classify", form + b"cut short", **kind)[0] == 400


def test_mistakes_get_their_cause(service):
    photo, bomb = png(picture("red")), BytesIO()
    Image.new("1", (8000, 8000)).save(bomb, "PNG")
    for path, body, status, cause in [
        ("classify", b"", 400, "not an image"),
        ("classify", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", 400, "not an image"),
        ("classify", photo[:200], 400, "Cannot read"),
        ("classify", bomb.getvalue(), 400, "megapixels"),
        ("classify?box=1,2,x,4", photo, 400, "X,Y,W,H"),
        ("classify?box=900,900,9,9", photo, 400, "outside"),
        ("classify?boxes=1,1,9,9", photo, 400, "'boxes'"),
        ("classify?" + "box=1,1,9,9&" * 257, photo, 400, "256"),
        ("classify?model=other", photo, 404, "guarded"),
        ("v2/models/guarded/versions/2/infer", b"{}", 404, "version"),
        (INFER, b"\xff", 400, "no inference request"),
        (INFER, b'{"inputs": [{"name": "image", "datatype": "FP32", "shape": [1]}]}', 400, "BYTES"),
    ]:
        got, reply = post(service, path, body)
        assert (got, cause in reply["error"]) == (status, True), (path, reply)
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 6}}
    header = json.dumps({"inputs": [image]}).encode()
    for binary in (b"", struct.pack("<I", 99) + b"ab", struct.pack("<I", 0) + b"ab"):
        assert (
            post(service, INFER, header + binary, **{"Inference-Header-Content-Length": len(header)})[0]
            == 400
        )


def test_every_route_obeys_the_login(service):
    for path, body in [("classify", png(picture("red"))), (INFER, b"{}"), ("v2/models/guarded", None)]:
        status, reply = service.get(path, body)
        assert status == 401 and "Bearer" in json.loads(reply)["error"]


@pytest.mark.parametrize("is_binary", [True, False], ids=["binary", "json"])
def test_nvidias_client_works_unchanged(client, is_binary):
    pictures = [png(picture(colour, 2)) for colour in LABELS] + [png(strange())]
    given = tensor(pictures if is_binary else list(map(base64.b64encode, pictures)), is_binary)
    outputs = None if is_binary else [triton.InferRequestedOutput(name, False) for name in ("score", "label")]
    squeezed = {"request_compression_algorithm": "gzip"} if is_binary else {}
    reply = client.infer("guarded", given, "1", outputs, request_id="7", headers=dict(LOGIN), **squeezed)
    assert [each.decode() if is_binary else each for each in reply.as_numpy("label")] == [*LABELS, "unknown"]
    assert reply.as_numpy("score").dtype == np.float32 and all(reply.as_numpy("score")[:3] > 0.9)
    assert reply.get_response()["id"] == "7" and ("data" in reply.get_output("score")) != is_binary


def test_the_manuals_client(bundle, tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/integrations.md").read_text()
    monkeypatch.chdir(write_image(tmp_path / "photo.jpg", picture("blue")).parent)
    Path("birds.bundle").symlink_to(bundle)
    with Service("birds.bundle", "--http=0") as service:
        wait_for(lambda: service.get("health")[0] == 200)
        code = manual.partition("```python")[2].partition("```")[0]
        exec(code.replace("127.0.0.1:8080", urlsplit(service.url()).netloc), {})
    assert capsys.readouterr().out.startswith("[b'blue'] [0.9")


def test_requests_run_in_batches_on_the_stand_in_for_a_gpu(bundle, gpu):
    port, both = free_port(), png(np.hstack([picture("red"), picture("blue")]))
    with (
        started(bundle, (), None, (), {"http": port, "deadline_ms": 500}) as service,
        ThreadPoolExecutor(1) as other,
    ):

        def ask():
            try:
                with closing(HTTPConnection("127.0.0.1", port, timeout=40)) as connection:
                    connection.request("POST", "/classify?box=0,0,80,60&box=80,0,80,60", both)
                    return json.load(connection.getresponse())["results"]
            finally:
                service.stop()

        asked = other.submit(ask)
        service.serve()
    left, right = asked.result()
    assert (left["label"], right["label"], left["latency_ms"]) == ("red", "blue", right["latency_ms"])


def test_what_nvidias_client_asks_about_a_server(client):
    assert client.is_server_live(LOGIN) and client.is_server_ready(LOGIN)
    assert client.is_model_ready("guarded", headers=LOGIN) and not client.is_model_ready("no", headers=LOGIN)
    assert "binary_tensor_data" in client.get_server_metadata(LOGIN)["extensions"]
    assert [each["name"] for each in client.get_model_repository_index(LOGIN)] == ["guarded"]
    metadata, config = (
        client.get_model_metadata("guarded", headers=LOGIN),
        client.get_model_config("guarded", headers=LOGIN),
    )
    assert metadata["inputs"] == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    assert [each["data_type"] for each in config["output"]] == ["TYPE_STRING", "TYPE_FP32"]
    with pytest.raises(InferenceServerException, match="Image 1: Cannot read"):
        client.infer("guarded", tensor([png(picture("red")), b"text"]), headers=dict(LOGIN))


@pytest.mark.parametrize(("count", "sent"), [(2 * MAX_WAITING, 0), (4, MAX_BODY - 1)])
def test_stalled_uploads_block_no_other_request(service, count, sent):
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(half_sent(service, MAX_BODY)).sendall(bytes(sent))
        time.sleep(0.6)
        assert labels(service, "classify", png(picture("red"))) == ["red"]


def test_a_jpeg_that_has_lost_its_middle_is_refused(service):
    jpeg = cv2.imencode(".jpg", picture("red", size=(240, 320)))[1].tobytes()
    assert labels(service, "classify", jpeg) == ["red"]
    assert post(service, "classify", jpeg[: len(jpeg) // 3] + jpeg[-len(jpeg) // 3 :])[0] == 400


@pytest.mark.parametrize(("regions", "flags"), [(8, {}), (256, {}), (256, {"fps": 10})])
@pytest.mark.slow
def test_a_request_is_answered_soon_whatever_the_cameras_want(bundle, tmp_path, monkeypatch, regions, flags):
    run_batch = Chain.run

    def slowly(chain, gear, adapter, pictures, *rest):
        time.sleep(0.02 * len(pictures))
        return run_batch(chain, gear, adapter, pictures, *rest)

    monkeypatch.setattr(Chain, "run", slowly)
    monkeypatch.setitem(MOST_ROWS, "cpu", 8)
    options = {
        "gear": "r16-fp32",
        "http": (port := free_port()),
        "jsonl": str(out := tmp_path / "out"),
        **flags,
    }
    options["regions"] = {str(number): (0, 0, 1, 1) for number in range(regions)}
    with (
        mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera,
        started(bundle, [camera.url], None, (), options) as running,
        ThreadPoolExecutor(1) as thread,
        closing(HTTPConnection("127.0.0.1", port)) as client,
    ):
        thread.submit(running.serve)
        time.sleep(0.5)
        for _ in range(2):
            client.request("POST", "/classify?" + "box=0,0,1,1&" * 10, png(picture("blue")))
            results = json.load(client.getresponse())["results"]
            assert max(each["age_ms"] for each in results) < 2000
        running.stop()
    assert out.read_text()


def test_too_much_gets_a_quick_refusal(service):
    with half_sent(service, MAX_BODY + 1) as connection:
        assert b" 413 " in connection.recv(99)
    assert post(service, "classify", (bytes(1 << 20) for _ in range(33)))[0] == 413
    assert b'gearshift_requests_total{status="413"} 2' in service.get("metrics", **LOGIN)[1]


@pytest.mark.slow
def test_a_burst_shares_batches_shifts_down_and_leaves_a_camera_its_frames(own_bundle, tmp_path):
    set_accuracies(own_bundle, r256=0.9, r64=0.8, r16=0.7)
    photos = [png(picture(colour)) for colour in LABELS]
    with (
        mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera,
        Service(own_bundle, camera.url, "--deadline-ms=60", "--http=0") as service,
        ThreadPoolExecutor(24) as clients,
    ):
        wait_for(lambda: (lines := service.lines()) and lines[-1]["gear"] == "r256-fp32")
        first = len(service.lines())
        path = "classify?" + "box=0,0,1,1&" * 8
        replies = list(clients.map(lambda n: post(service, path, photos[n % 3])[1]["results"], range(240)))
        during = service.lines()[first:]
        assert [{each["label"] for each in reply} for reply in replies] == [
            {LABELS[n % 3]} for n in range(240)
        ]
        assert any(each["gear"] != "r256-fp32" for reply in replies for each in reply)
        assert during and {line["label"] for line in during} == {"red"}
        # Each crop of a batch is given the same share of its time.
        shares = Counter(
            share for reply in replies for share in {(e["gear"], e["latency_ms"]) for e in reply}
        )
        assert sum(count > 1 for count in shares.values()) > 10
        wait_for(lambda: service.lines()[-1]["gear"] == "r256-fp32")


def test_regions_named_models_and_a_reload(bundle, tmp_path):
    network = colour_network()
    network[1].weight.data = network[1].weight.flip(0)  # its classes in another order
    export(
        network,
        own_bundle := tmp_path / "own.bundle",
        labels=["blau", "grün", "rot"],
        resolutions=[16],
        fp16=False,
    )
    models = f"[models.a]\nbundle = '{bundle}'\n[models.b]\nbundle = '{own_bundle}'\n"
    regions = "regions.left = {box = [0, 0, 0.5, 1], model = 'a'}\n"
    regions += "regions.right = {box = [0.5, 0, 0.5, 1], model = 'b'}\n"
    (config := tmp_path / "site.toml").write_text(
        f"gear = 'r16-fp32'\nhttp = 0\nadapt = 'lame'\n{regions}{models}"
    )
    both = png(np.hstack([picture("red"), picture("blue")]))
    with Service("--config", config) as service:
        results = wait_for(lambda: post(service, "classify", both)[1].get("results"))
        got = [(each["region"], each["model"], each["label"]) for each in results]
        assert got == [("left", "a", "red"), ("right", "b", "blau")]
        assert "?model=" in post(service, "classify?box=0,0,9,9", both)[1]["error"]
        assert post(service, "classify?box=0,0,9,9&model=own", both)[1]["results"][0]["model"] == "b"

        config.write_text(f"gear = 'r16-fp32'\nhttp = 0\n{models.partition('[models.b]')[0]}")
        service.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "Reloaded" in service.log())
        assert post(service, "classify?model=b", both)[0] == 404
        assert labels(service, "classify", png(picture("green"))) == ["green"]
