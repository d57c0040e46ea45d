"""Which of a node's `status.declaredFeatures` a pod needs, by kube-scheduler's rules.

A kubelet fails a pod that needs a feature which it has not declared.
"""

import msgspec

from wakeline.services.common.kube.reading.pod_shape import ProjectedSource, Spec

_RESTART_ALL = "RestartAllContainersOnContainerExits"
_HOST_NETWORK_IN_USER_NAMESPACE = "UserNamespacesHostNetworkSupport"
_BIND_MOUNT_OPTIONS = "VolumeBindMountOptions"
_ML_DSA_CERTIFICATES = "PodCertificateMLDSA"
_ML_DSA_KEY_TYPES = ("MLDSA44", "MLDSA65", "MLDSA87")

_decode_projected = msgspec.json.Decoder(ProjectedSource | None).decode


def read_node_features(spec: Spec) -> tuple[str, ...]:
    needed = set()
    if spec.host_network and spec.host_users is False:
        needed.add(_HOST_NETWORK_IN_USER_NAMESPACE)
    for containers in (spec.containers, spec.init_containers, spec.ephemeral_containers):
        for container in containers or ():
            for rule in container.restart_policy_rules or ():
                if rule.action == "RestartAllContainers":
                    needed.add(_RESTART_ALL)
            for mount in container.volume_mounts or ():
                if mount.bind_mount_options:
                    needed.add(_BIND_MOUNT_OPTIONS)
    for volume in spec.volumes or ():
        if "projected" in volume and (projected := _decode_projected(volume["projected"])):
            for source in projected.sources or ():
                if source.pod_certificate and source.pod_certificate.key_type in _ML_DSA_KEY_TYPES:
                    needed.add(_ML_DSA_CERTIFICATES)
    return tuple(sorted(needed)) if needed else ()
