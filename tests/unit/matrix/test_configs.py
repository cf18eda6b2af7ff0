import json

import pytest

from opbake.matrix.configs import read_needed_ops
from opbake.model.errors import BadInput
from tests.support.cli import failing, opbake

ADAM = {"optimizer": {"type": "Adam"}}
ACCELERATE = "compute_environment: LOCAL_MACHINE\ndistributed_type: DEEPSPEED\ndeepspeed_config:\n"


def zero(stage=3, optimizer=None, parameters=None, **more):
    devices = {"offload_optimizer": {"device": optimizer}, "offload_param": {"device": parameters}}
    return {"zero_optimization": {"stage": stage, **devices, **more}}


@pytest.fixture
def needs(tmp_path):
    def read(config, name="config"):
        (tmp_path / name).write_text(config if isinstance(config, str) else json.dumps(config))
        found = read_needed_ops(tmp_path / name)
        return " ".join(found.certain), " ".join(found.maybe)

    return read


@pytest.mark.parametrize(
    ("config", "certain", "maybe"),
    [
        ({"optimizer": {"type": "ADAMW", "params": {"lr": "auto"}}}, "fused_adam", ""),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": True}}}, "", ""),
        ({"optimizer": {"type": "SGD"}}, "", ""),
        ({"optimizer": {"type": "Lamb"}} | zero(2, "cpu"), "fused_lamb", ""),
        ({"optimizer": {"type": "lion"}} | zero(2, "cpu"), "cpu_lion", ""),
        (ADAM | {"zero_optimization": {"stage": 2, "cpu_offload": True}}, "cpu_adam", ""),
        (ADAM | {"zero_optimization": True}, "fused_adam", ""),
        (ADAM | zero(3, "none", "cpu"), "fused_adam", ""),
        (ADAM | zero(2, "nvme"), "cpu_adam", ""),
        (ADAM | zero(3, "nvme"), "cpu_adam async_io", "pin_memory"),
        (ADAM | zero(3, None, "nvme") | {"aio": {"use_gds": True}}, "fused_adam gds", "pin_memory"),
        (ADAM | zero(2, "auto"), "", "fused_adam cpu_adam"),
        (ADAM | zero("auto", "nvme"), "cpu_adam", "async_io pin_memory"),
        (ADAM | zero(3, "cpu", reflow={}), "reflow_cpu_adam", ""),
        (ADAM | zero(3, zero_quantized_weights=True), "fused_adam quantizer", ""),
        (ADAM | {"compile": {"deepcompile": True}}, "fused_adam", "dc"),
        (ADAM | {"checkpoint": {"writer": {"type": "FAST"}}}, "fused_adam async_io utils", "pin_memory"),
        (zero(2), "", "fused_adam"),
        (zero(2, "cpu"), "cpu_adam", ""),
        (zero(2, "cpu") | {"zero_force_ds_cpu_optimizer": False}, "", "cpu_adam"),
    ],
)
def test_deepspeeds_settings(needs, config, certain, maybe):
    assert needs(config) == (certain, maybe)


def test_hjson(needs):
    text = '\ufeff{\r\n // why\r\n "optimizer": {"type": "Lion",}\r\n # no comma above\r\n train_batch_size: 8\r\n}'
    assert needs(text) == ("fused_lion", "")


@pytest.mark.parametrize(
    ("text", "certain", "maybe"),
    [
        (ACCELERATE + "  zero_stage: 3\n  offload_optimizer_device: none", "", "fused_adam"),
        (ACCELERATE + "  zero_stage: 2\n  offload_optimizer_device: cpu", "cpu_adam", "cpu_adagrad cpu_lion"),
        (ACCELERATE + "  zero_stage: 3\n  offload_param_device: nvme", "async_io", "fused_adam pin_memory"),
        ("distributed_type: FSDP\nfsdp_config: {fsdp_offload_params: true}", "", ""),
        ('{"distributed_type": "MULTI_GPU"}', "", ""),
    ],
)
def test_accelerates_settings(needs, text, certain, maybe):
    assert needs(text) == (certain, maybe)


def test_a_named_config_is_looked_for_in_the_working_directory_first(needs, tmp_path, monkeypatch):
    (tmp_path / "launch").mkdir()
    monkeypatch.chdir(tmp_path / "launch")
    (tmp_path / "ds.json").write_text(json.dumps(ADAM))
    assert needs(ACCELERATE + "  deepspeed_config_file: ds.json") == ("fused_adam", "")
    (tmp_path / "launch/ds.json").write_text('{"optimizer": {"type": "Lion"}}')
    assert needs(ACCELERATE + "  deepspeed_config_file: ds.json") == ("fused_lion", "")


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ("", "no settings"),
        ('{"a": 1, "a": 2}', "appears twice"),
        ('{"optimizer": {', "not valid JSON"),
        ({"optimizer": {"type": "AdmW"}}, "optimizer.type is AdmW"),
        (ACCELERATE.replace("DEEPSPEED", "DEEPSPED"), "distributed_type is DEEPSPED"),
        ("deepspeed_config: {zero_stage: 2}", "distributed_type is missing"),
        (zero(2, "disk"), "device is disk"),
        (ACCELERATE + "  deepspeed_config_file: absent.json", "absent.json"),
    ],
)
def test_a_bad_config_is_refused(needs, config, says):
    with pytest.raises(BadInput, match=says):
        needs(config)


def test_what_an_accelerator_cannot_do_is_flagged(tmp_path):
    (tmp_path / "a100.yaml").write_text(ACCELERATE + "  zero_stage: 3\n  offload_optimizer_device: nvme")
    ran = opbake("ops", tmp_path / "a100.yaml", "--accel", "gaudi", "--json")
    assert (ran.status, ran.json["ops"], failing(ran.json)) == (1, ["cpu_adam", "async_io"], {"accelerator async_io"})
    assert "PT_HPU_LAZY_MODE=0" in ran.stdout
    assert opbake("ops", tmp_path / "a100.yaml", "--accel", "cuda").status == 0
