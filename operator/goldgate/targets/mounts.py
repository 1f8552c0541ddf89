"""Where a container's files come from."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from goldgate.api.meta import Json

ConfigMaps = Mapping[str, Mapping[str, str]]

_SHARED_VOLUMES = {"persistentVolumeClaim", "nfs", "csi", "cephfs", "azureFile", "hostPath"}


def is_shared(pod: Json, volume: str) -> bool:
    """Whether another pod could mount the same files."""
    volumes = pod.get("volumes", [])
    return any(each["name"] == volume and _SHARED_VOLUMES & each.keys() for each in volumes)


def on_volume(container: Json, path: str) -> tuple[str, str]:
    """The volume that a path lies on, which is empty for the image, and the path within it."""
    place = PurePosixPath(container.get("workingDir", ""), path)
    mounts = [m for m in container.get("volumeMounts", []) if place.is_relative_to(m["mountPath"])]
    if not mounts:
        return "", str(place)
    mount = max(mounts, key=lambda each: len(each["mountPath"]))
    return mount["name"], str(mount.get("subPath", "") / place.relative_to(mount["mountPath"]))


def volumes_of(container: Json) -> set[str]:
    return {mount["name"] for mount in container.get("volumeMounts", [])}


def config_maps_on(pod: Json, volume: str) -> Iterator[Json]:
    """Each with its name and any items, also where the volume projects several."""
    for each in pod.get("volumes", []):
        if each["name"] == volume:
            sources = [each, *each.get("projected", {}).get("sources", [])]
            yield from (s["configMap"] for s in sources if "name" in s.get("configMap", {}))


def mounted_text(pod: Json, container: Json, path: str, config_maps: ConfigMaps) -> str | None:
    """The file at this path, if one of these ConfigMaps holds it."""
    volume, inner = on_volume(container, path)
    for source in reversed(list(config_maps_on(pod, volume))):
        data = config_maps.get(source["name"], {})
        keys = {str(PurePosixPath(item["path"])): item["key"] for item in source.get("items", [])}
        key = keys.get(inner, "") if keys else inner
        if key in data:
            return data[key]
    return None
