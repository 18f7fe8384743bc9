"""The parts of DeepEP that tilery lacks."""

import tilery

_INSTEAD = {
    "use Buffer": ("ElasticBuffer", "EPHandle", "HybridEPBuffer"),
    "all ranks count as one node": ("get_logical_domain_size", "get_physical_domain_size"),
    "use dispatch and combine": ("internode_combine", "internode_dispatch"),
    "a buffer has no memory that other ranks can reach": ("get_local_buffer_tensor", "runtime"),
    "every rank must take part in each call": (
        "low_latency_clean_mask_buffer",
        "low_latency_query_mask_buffer",
        "low_latency_update_mask_buffer",
    ),
}


class AbsentError(tilery.Error, AttributeError):
    """Also an AttributeError, so that `hasattr` is false and an import raises ImportError."""


def missing(owner: str, name: str) -> AttributeError:
    for advice, names in _INSTEAD.items():
        if name in names:
            return AbsentError(f"{owner}: {name} is not supported; {advice}")
    return AttributeError(f"{owner} has no attribute {name!r}")
