from opbake.host.registry.faults import push_error as from_push

__all__ = ["from_push"]
