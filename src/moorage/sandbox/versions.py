"""The versions of Kubernetes that a sandbox can run."""

from moorage.util.errors import Invalid

# The last patch that conda-forge has of each minor version, from the oldest that Moorage supports.
VERSIONS = ("1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3")
NEWEST = VERSIONS[-1]


def resolve(text: str) -> str:
    """The full version that `1.30`, `v1.30` or `v1.30.3` stands for."""
    for version in VERSIONS:
        if text.removeprefix("v") in (version, version.rpartition(".")[0]):
            return version
    raise Invalid(
        f"The sandbox has no Kubernetes {text!r}. Choose from {', '.join(VERSIONS)}, "
        "with or without the last number."
    )
