import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from minos_bridge.providers.local import SMALL_MODEL, LocalDecisionClient, source


@pytest.fixture(scope="module")
def small():
    """While this client is open, every other client of the small model shares its weights."""
    with LocalDecisionClient(SMALL_MODEL) as client:
        yield client


@pytest.fixture(scope="session")
def small_folder():
    return source.fetch(source.locate(SMALL_MODEL))


@pytest.fixture(scope="session")
def tiny_files(small_folder):
    """A model that loads at once and knows nothing: the small one's first layer and first 2,000 words."""
    config, tokenizer = (json.loads((small_folder / file).read_bytes()) for file in (source.CONFIG, source.TOKENIZER))
    del tokenizer["model"]["vocab"][2000:]
    weights = load_file(small_folder / source.WEIGHTS)
    weights = {name: each for name, each in weights.items() if ".layer." not in name or ".layer.0." in name}
    words = "deberta.embeddings.word_embeddings.weight"
    return {**config, "num_hidden_layers": 1}, tokenizer, {**weights, words: np.array(weights[words][:2000])}


@pytest.fixture
def tiny(tiny_files, tmp_path):
    """Writes the tiny model to a folder, with any changes."""

    def write(name="model", config=(), tokenizer=(), weights=()):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        (folder / source.CONFIG).write_text(json.dumps({**tiny_files[0], **dict(config)}))
        (folder / source.TOKENIZER).write_text(json.dumps({**tiny_files[1], **dict(tokenizer)}))
        save_file({**tiny_files[2], **dict(weights)}, folder / source.WEIGHTS)
        return folder

    return write
