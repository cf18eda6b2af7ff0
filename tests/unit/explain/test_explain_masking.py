"""What `explain` prints is pasted into tickets, so it holds no token."""

import io
import json

import pytest

from opbake.explain import explain_stream
from tests.support.cli import opbake

SECRET = "Zq7" * 11
OOM = "torch.OutOfMemoryError: CUDA out of memory."
LEAKS = [
    *(f"export {name}=SECRET;" for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "WANDB_API_KEY", "DB_PASS")),
    *("AWS_ACCESS_KEY='two words SECRET'", "HF_TOKEN_READ: SECRET", "os.environ['HF_TOKEN'] = 'SECRET'"),
    *("{'GITHUB_TOKEN': 'SECRET'}", r"{\"api_key\": \"SECRET\"}", "hub_token=SECRET,", "password: SECRET"),
    "PGPASSWORD=$aSECRET psql",
    *("--hf_token SECRET", "--hub-token=SECRET", "['train.py', '--token', 'SECRET']", "wandb login --relogin SECRET"),
    *("Authorization: Basic SECRET", "-H 'Authorization: Bearer SECRET'", "machine a login b password SECRET"),
    *("https://me:SECRET@a.example/", "https://a.example/f?a=1&X-Amz-Signature=SECRET&b=2", "/f?sig=SECRET"),
    *("hf_SECRET", "'ghp_SECRET'", "sk-proj-SECRET", "glpat-SECRET"),
]
PLACES = [
    f"LEAK {OOM}",
    f"{OOM} LEAK",
    "ValueError: cannot start. Please check LEAK",
    "ValueError: cannot start:\n  LEAK",
    "train.py: error: unrecognized arguments: LEAK",
    f"{OOM}\nLEAK exits with return code = 1",
]


def causes(log):
    return explain_stream(io.BytesIO(log.encode())).causes


@pytest.mark.parametrize("leak", LEAKS)
def test_a_secret_is_in_no_part_of_a_cause(leak):
    for place in PLACES:
        [cause] = causes(place.replace("LEAK", leak.replace("SECRET", SECRET)) + "\n")
        printed = json.dumps(cause.as_json())
        assert ("Zq7" in printed, "***" in printed) == (False, True), place


def test_a_secret_stays_hidden_where_the_evidence_cuts_it():
    for padding in range(400, 520, 7):
        [cause] = causes(f"HF_TOKEN={SECRET} {'.' * padding} {OOM} {'.' * padding} hf_{SECRET}\n")
        assert "Zq" not in cause.evidence
    [cause] = causes(f"HF_TOKEN={SECRET * 30} {OOM}\n")
    assert cause.evidence == f"*** {OOM}"


@pytest.mark.parametrize(
    "text",
    [
        "pad_token='[PAD]' eos_token=</s> max_tokens=512 tokenizer=llama token=None TOKENIZERS_PARALLELISM=false",
        "PWD=/workspace HF_TOKEN_PATH=/run/token KeyError: 'x' hf_hub_download task-queue-for-the-long-names",
        "argument --hf_token: expected one argument; --token is required; unexpected token: else; Bearer token is bad",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert causes(f"{OOM} {text}\n")[0].evidence == f"{OOM} {text}"


@pytest.mark.parametrize("options", [(), ("--markdown",), ("--json",)])
def test_no_format_prints_a_token(tmp_path, options):
    (tmp_path / "log").write_text(f"['env', 'HF_TOKEN={SECRET}', 'python'] exits with return code = -9\n")
    printed = opbake("explain", tmp_path / "log", *options).stdout
    assert ("HF_TOKEN=***" in printed, SECRET in printed) == (True, False)
