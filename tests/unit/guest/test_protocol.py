from opbake.guest.protocol import ExtensionRequest, InstallRequest
from opbake.matrix import load_matrix
from opbake.pipeline.render.requests import step_requests
from tests.support.cli import write_matrix


def test_every_request_arrives_as_it_was_sent(tmp_path):
    target = {"accelerator": "cuda", "torch": "2.14.1", "pip": ["tabulate"], "extensions": ["causal-conv1d"]}
    (unlocked,) = load_matrix(write_matrix(tmp_path, cuda=target)).targets
    requests = step_requests(unlocked, None, {})
    assert isinstance(requests["extension-causal-conv1d"], ExtensionRequest)
    for request in requests.values():
        assert type(request).from_json(request.to_json()) == request
    installed = InstallRequest.from_json(requests["extension-causal-conv1d"].to_json())
    assert installed.packages == ("causal-conv1d",)
