from opbake.host.engines.engine import SHARED_MEMORY as SHARED_MEMORY
