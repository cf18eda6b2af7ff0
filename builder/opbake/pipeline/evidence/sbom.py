"""An image's contents as CycloneDX."""

from collections.abc import Iterator, Mapping, Sequence

from cyclonedx.contrib.license.factories import LicenseFactory
from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL
from packaging.utils import canonicalize_version

from opbake import __version__
from opbake.lock import Lock
from opbake.model.contents import Contents


def sbom_json(
    name: str, image_id: str, contents: Contents, proof: Mapping[str, str], hashes: Mapping[str, Sequence[str]]
) -> str:
    image = Component(name=name, version=image_id, type=ComponentType.CONTAINER, bom_ref="image")
    bom = Bom(components=[*_packages(contents, hashes), *_ops(contents, proof)])
    bom.metadata.component = image
    bom.metadata.tools.components.add(Component(name="opbake", version=__version__, type=ComponentType.APPLICATION))
    bom.register_dependency(image, bom.components)
    return JsonV1Dot6(bom).output_as_string(indent=1) + "\n"


def known_hashes(contents: Contents, lock: Lock | None, wheel_hash: str) -> dict[str, Sequence[str]]:
    """Return the SHA-256 of the files that each package may have come from.

    A package that came with the base, or that the team's steps replaced, has none.
    """
    hashes: dict[str, Sequence[str]] = {"deepspeed": [wheel_hash]}
    pins = lock.packages if lock else {}
    for name, pin in pins.items():
        if canonicalize_version(contents.python_packages.get(name, "")) == canonicalize_version(pin.version):
            hashes[name] = pin.sha256
    return {name: hashes[name] for name in contents.installed_by_opbake if name in hashes}


def _packages(contents: Contents, hashes: Mapping[str, Sequence[str]]) -> Iterator[Component]:
    distribution, _, release = contents.os.partition(" ")
    if distribution:
        yield Component(name=distribution, version=release, type=ComponentType.OPERATING_SYSTEM, bom_ref="os")
    for package in contents.os_packages:
        # Scanners look a package's advisories up by these qualifiers.
        qualifiers = {"arch": package.arch, "distro": f"{distribution}-{release}", "upstream": package.source}
        url = PackageURL(package.kind, distribution, package.name, package.version, qualifiers)
        yield _component(url, package.license, ())
    for name, version in contents.python_packages.items():
        yield _component(PackageURL("pypi", None, name, version), contents.licenses.get(name, ""), hashes.get(name, ()))


def _component(url: PackageURL, license: str, hashes: Sequence[str]) -> Component:
    return Component(
        name=url.name,
        version=url.version,
        purl=url,
        bom_ref=str(url),
        licenses=[LicenseFactory().make_from_string(license)] if license else [],
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=digest) for digest in hashes],
    )


def _ops(contents: Contents, proof: Mapping[str, str]) -> Iterator[Component]:
    for op in contents.ops | dict(proof):
        properties = [Property(name="opbake:arch", value=arch) for arch in contents.ops.get(op, ())]
        if op in proof:
            properties.append(Property(name="opbake:proof", value=str(proof[op])))
        version = contents.python_packages.get("deepspeed")
        yield Component(group="deepspeed.ops", name=op, version=version, bom_ref=f"op:{op}", properties=properties)
