"""An image's contents as CycloneDX."""

from collections.abc import Iterator, Mapping

from cyclonedx.model import Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from opbake import __version__
from opbake.model.contents import Contents


def sbom_json(name: str, image_id: str, contents: Contents, proof: Mapping[str, str]) -> str:
    image = Component(name=name, version=image_id, type=ComponentType.CONTAINER, bom_ref="image")
    bom = Bom(components=[*_packages(contents), *_ops(contents, proof)])
    bom.metadata.component = image
    bom.metadata.tools.components.add(Component(name="opbake", version=__version__, type=ComponentType.APPLICATION))
    bom.register_dependency(image, bom.components)
    return JsonV1Dot6(bom).output_as_string(indent=1) + "\n"


def _packages(contents: Contents) -> Iterator[Component]:
    distribution, _, release = contents.os.partition(" ")
    if distribution:
        yield Component(name=distribution, version=release, type=ComponentType.OPERATING_SYSTEM, bom_ref="os")
    # Scanners look a package's advisories up by these qualifiers.
    distro = f"{distribution}-{release}"
    urls = [
        *(
            PackageURL(each.kind, distribution, each.name, each.version, {"arch": each.arch, "distro": distro})
            for each in contents.os_packages
        ),
        *(PackageURL("pypi", None, name, version) for name, version in contents.python_packages.items()),
    ]
    yield from (Component(name=url.name, version=url.version, purl=url, bom_ref=str(url)) for url in urls)


def _ops(contents: Contents, proof: Mapping[str, str]) -> Iterator[Component]:
    for op in contents.ops | dict(proof):
        properties = [Property(name="opbake:arch", value=arch) for arch in contents.ops.get(op, ())]
        properties += [Property(name="opbake:proof", value=str(proof[op]))] if op in proof else []
        version = contents.python_packages.get("deepspeed")
        yield Component(group="deepspeed.ops", name=op, version=version, bom_ref=f"op:{op}", properties=properties)
