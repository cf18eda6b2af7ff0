"""What `opbake wheel` imports until it calls `verify.cards.probe_device`."""

from typing import Any

from opbake.guest.probe.probe_requests import DeviceRequest
from opbake.model.accelerators import Accelerator
from opbake.verify.cards import device_of


class device_request:
    def __init__(self, accelerator: Accelerator) -> None:
        self._device = device_of(accelerator)

    def __or__(self, more: dict[str, Any]) -> DeviceRequest:
        return DeviceRequest(self._device, more["seconds"])
