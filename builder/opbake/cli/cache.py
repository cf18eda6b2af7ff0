from typing import Annotated

from typer import Option

from opbake.cli.options import CacheOption, JsonOption, print_json
from opbake.model.errors import BadInput


def run(
    prune: Annotated[bool, Option("--prune", help="Remove the compiled objects.")] = False,
    keep_days: Annotated[float, Option(min=0, metavar="N", help="With --prune: keep those used in N days.")] = 0,
    cache_dir: CacheOption = None,
    json: JsonOption = False,
) -> None:
    """Show or prune the cache of compiled objects."""
    from opbake.pipeline.cache.store import ObjectStore, Usage

    if keep_days and not prune:
        raise BadInput("bad-option", "--keep-days does nothing by itself.", "Add --prune.")
    store = ObjectStore.at(cache_dir)
    removed = store.prune(keep_days) if prune else Usage(0, 0)
    kept = store.usage()
    if json:
        print_json({"folder": str(store.folder), **vars(kept), "removed": vars(removed)})
        return
    if prune:
        print(f"Removed {removed.entries} entries, {removed.bytes / 1e6:.1f} MB.")
    print(f"{store.folder} holds {kept.entries} entries, {kept.bytes / 1e6:.1f} MB.")
