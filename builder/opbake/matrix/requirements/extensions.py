"""Which of a target's packages are compiled against its torch."""

import re
from dataclasses import replace

from packaging.requirements import Requirement

from opbake.matrix.keys import ExtensionEntry
from opbake.matrix.requirements.lines import Item, Wanted
from opbake.model.errors import InvalidValue
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import Extension
from opbake.model.target import Target


def is_wheel(wanted: Wanted) -> bool:
    place = str(wanted.local.path) if wanted.local else wanted.requirement.url or ""
    return re.split("[#?]", place)[0].endswith(".whl")


def is_extension(item: Item, wheels: set[str]) -> bool:
    """Tell whether to compile an item against torch. `wheels` are the packages that the team has given a wheel of."""
    wanted, known = item.wanted, KNOWN_EXTENSIONS.get(item.wanted.name)
    is_namesake = known and known.repository and not (wanted.requirement.url or wanted.local)
    return bool(item.extension or (known and not is_namesake and wanted.name not in wheels))


def extension_of(item: Item, target: Target, earlier: Extension | None) -> Extension:
    wanted, known = item.wanted, KNOWN_EXTENSIONS.get(item.wanted.name)
    if is_wheel(wanted):
        raise InvalidValue("A wheel is compiled already.", "List it only under pip:, or name its source.")
    if earlier:
        # It is named twice, as under extensions: and in a requirements file. Both ranges hold, and a source wins.
        merged = Requirement(earlier.requirement)
        if merged.url or earlier.local:
            return earlier
        if wanted.requirement.url or wanted.local:
            return replace(earlier, requirement=str(wanted.requirement), local=wanted.local)
        merged.specifier &= wanted.requirement.specifier
        return replace(earlier, requirement=str(merged))
    if known and known.repository and not (wanted.requirement.url or wanted.local):
        hint = f"Write `{known.name} @ git+{known.repository}@COMMIT`."
        raise InvalidValue(f"The {known.name} on PyPI is another project.", hint)
    if known and target.accelerator.name not in known.accelerators:
        message = f"{known.name} cannot be built for {target.accelerator.name}."
        raise InvalidValue(message, f"List it only in targets for {' or '.join(known.accelerators)}.")
    old = target.accelerator.archs_below(target, known.min_capability) if known else ()
    if known and old:
        raise InvalidValue(f"{known.name} needs {known.min_capability}.0 or later, not {old[0]}.", "Remove that arch.")
    entry = item.extension or ExtensionEntry(requirement=wanted.name)
    imports = tuple(entry.imports) or (known.imports if known else ())
    device_code = entry.device_code and (known is None or known.device_code)
    return Extension(wanted.name, str(wanted.requirement), wanted.local, imports, entry.env, device_code)
