import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from minos_bridge import OverUpstream
from minos_bridge.minos import DecisionErrorKind, DecisionRequest, DecisionResponse, Noul, QuestionSet
from minos_bridge.providers.local import DEFAULT_MODEL, SMALL_MODEL, LocalDecisionClient
from minos_bridge.providers.local.source import CONFIG, FILES, REVISIONS, TOKENIZER, WEIGHTS

pytestmark = pytest.mark.slow

REQUEST = DecisionRequest("It is late.", QuestionSet({"q": Noul("Is it late?")}))
COMMIT = "c0ffee00" * 5


def evaluate(model):
    with OverUpstream(LocalDecisionClient(model)) as client:
        return client.evaluate_sync(REQUEST)


def uri(model):
    return LocalDecisionClient(model).metadata.provider_uri


class Hub(BaseHTTPRequestHandler):
    """Serves `server.folder` as the model `owner/tiny`, or answers `server.status`."""

    def do_GET(self):
        self.server.seen.append(self.path)
        file = self.server.folder / self.path.rpartition("/")[2]
        missing = "RepoNotFound" if "/owner/tiny/" not in self.path else None if file.exists() else "EntryNotFound"
        body = b"" if missing else file.read_bytes()
        self.send_response(404 if missing else self.server.status)
        headers = {"X-Error-Code": missing} if missing else {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        for name, value in {**headers, "X-Repo-Commit": COMMIT, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """A Hub on loopback, and an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.status, server.seen = tiny(), 200, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        point_at(monkeypatch, server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.shutdown()


@pytest.mark.parametrize("model", ["owner/tiny", "owner/tiny@v2", f"owner/tiny@{COMMIT}"])
def test_a_model_is_downloaded_at_the_first_call_and_never_asked_for_again(hub, model):
    LocalDecisionClient(model)
    assert hub.seen == []
    downloaded = evaluate(model)
    assert {path.rpartition("/")[2] for path in hub.seen} >= set(FILES)
    hub.seen.clear()
    assert evaluate(model).answers == downloaded.answers == evaluate(hub.folder).answers
    assert hub.seen == []
    assert downloaded.model == f"{model}+wording2"
    assert uri(model) == f"https://huggingface.co/owner/tiny/tree/{COMMIT}"


def test_the_measured_models_are_pinned_and_an_unknown_commit_is_shared_with_nobody(hub):
    assert uri(None) == f"https://huggingface.co/{DEFAULT_MODEL}/tree/{REVISIONS[DEFAULT_MODEL]}"
    assert uri(SMALL_MODEL).endswith(REVISIONS[SMALL_MODEL])
    assert uri("owner/tiny") != uri("owner/tiny")


def test_a_folder_is_known_by_its_path_and_its_files(tiny, monkeypatch):
    folder = tiny()
    monkeypatch.chdir(folder.parent)
    before = uri(folder)
    assert uri("model") == before != uri(tiny("other"))
    assert uri(tiny(config={"layer_norm_eps": 0.001})) != before


@pytest.mark.parametrize("model", ["", "jev-latest", "./nowhere", "/no/such/folder", "a/b/c", "owner/name@", "a b/c"])
def test_what_is_neither_a_folder_nor_an_id_is_refused_at_once(model):
    with pytest.raises(ValueError, match="neither a folder nor a Hugging Face id"):
        LocalDecisionClient(model)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "bert"}, "not a DeBERTa-v3 model .model_type is 'bert'"),
        ({"conv_kernel_size": 3}, "conv_kernel_size is 3"),
        ({"pos_att_type": ["c2p"]}, "lacks c2p or p2c"),
        ({"position_buckets": -1}, "no positive position_buckets"),
        ({"id2label": {"0": "negative", "1": "positive"}}, "not an entailment model"),
    ],
)
def test_a_folder_with_another_architecture_is_refused_at_once(tiny, config, words):
    with pytest.raises(ValueError, match=words):
        LocalDecisionClient(tiny(config=config))


def test_an_incomplete_folder_is_refused_at_once(tmp_path):
    (tmp_path / CONFIG).write_text("{}")
    with pytest.raises(ValueError, match=f"has no {TOKENIZER} and no {WEIGHTS}"):
        LocalDecisionClient(tmp_path)


def check(error, kind, words):
    assert (error.kind, error.message.count("\n")) == (kind, 0)
    assert error.message.startswith("The local model '")
    assert words in error.message


@pytest.mark.parametrize("file", [TOKENIZER, WEIGHTS])
def test_a_damaged_file_gives_one_line(tiny, file):
    path = tiny() / file
    path.write_bytes(path.read_bytes()[:1000])
    check(evaluate(path.parent), DecisionErrorKind.VALIDATION, f"its {file} cannot be read")


def test_a_model_that_the_hub_lacks_gives_one_line(hub):
    check(evaluate("owner/other"), DecisionErrorKind.VALIDATION, "no such model")
    (hub.folder / WEIGHTS).unlink()
    check(evaluate("owner/tiny"), DecisionErrorKind.VALIDATION, f"it has no {WEIGHTS}")


def test_another_architecture_is_refused_before_its_weights_are_downloaded(hub, tiny):
    tiny(config={"model_type": "bart"})
    check(evaluate("owner/tiny"), DecisionErrorKind.VALIDATION, "model_type is 'bart'")
    assert not any(WEIGHTS in path for path in hub.seen)


def test_a_failed_download_is_transient_and_the_next_call_tries_again(hub):
    hub.status = 503
    with OverUpstream(LocalDecisionClient("owner/tiny")) as client:
        check(client.evaluate_sync(REQUEST), DecisionErrorKind.NETWORK, "answered 503")
        hub.status = 200
        assert isinstance(client.evaluate_sync(REQUEST), DecisionResponse)


def test_no_network_at_the_first_call_gives_one_line(hub, monkeypatch, caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(monkeypatch, deaf.getsockname()[1])
        check(evaluate("owner/tiny"), DecisionErrorKind.NETWORK, "could not be downloaded: ConnectError")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        check(evaluate("owner/tiny"), DecisionErrorKind.VALIDATION, "HF_HUB_OFFLINE")
    assert not caplog.records
