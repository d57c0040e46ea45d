"""`scripts/e2e`: checks that it may use the cluster, and runs the steps in order."""

import argparse
import sys
import time
import traceback

from e2e.cluster import Cluster, Failure
from e2e.release import NAMESPACE, Release
from e2e.steps import STEPS
from e2e.workloads import JOBS_NAMESPACE

NAMES = [step.__name__ for step in STEPS]


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/e2e",
        description="Installs the chart in a throwaway cluster, and takes it through its life.",
    )
    add = parser.add_argument
    add("--context", default="", help="the cluster's context in the kubeconfig; required")
    add("--kubeconfig", help="by default, kubectl's own")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a value of the chart")
    add("--upgrade-from", metavar="CHART", help="install this older chart first, and upgrade it")
    add("--kube-scheduler-image", metavar="IMAGE", help="for the way out; by default the cluster's")
    add("--ray-cluster", metavar="FILE", help="KubeRay's ray-cluster.complete.yaml, for `ray`")
    add("--ray-image", metavar="IMAGE", help="built from tests/e2e/ray.Dockerfile, for `ray`")
    add("steps", nargs="*", metavar="STEP", help=f"to run after install: {', '.join(NAMES[1:])}")
    arguments = parser.parse_args()
    # kubectl takes an empty name for the current context.
    if not arguments.context.strip():
        parser.error(
            "name the cluster with --context, such as kind-kind. The suite installs and deletes "
            "cluster-wide objects, so it never uses the current context by itself."
        )
    if unknown := [name for name in arguments.steps if name not in NAMES]:
        parser.error(f"there is no step {unknown[0]!r}. The steps are {', '.join(NAMES)}.")
    if "ray" in arguments.steps and not (arguments.ray_cluster and arguments.ray_image):
        parser.error("the step ray needs --ray-cluster and --ray-image.")
    return arguments


def refuse_cluster_in_use(cluster):
    found = cluster.kubectl("get", "crds", "--output=name").split()
    found = [name for name in found if name.endswith(".wakeline.dev")]
    namespaces = ("namespaces", NAMESPACE, JOBS_NAMESPACE)
    found += cluster.kubectl("get", *namespaces, "--ignore-not-found", "--output=name").split()
    if found:
        raise Failure(
            f"The cluster has {found[0]}, from a Wakeline or from an earlier run. "
            "The suite would delete it, so give it a new cluster."
        )


def kube_scheduler_image(cluster):
    pods = cluster.items("pods", "kube-system", "component=kube-scheduler")
    if not pods:
        raise Failure("The cluster shows no kube-scheduler pod. Give --kube-scheduler-image.")
    return pods[0]["spec"]["containers"][0]["image"]


def main():
    arguments = parse_arguments()
    # Ray is slow and needs an image of its own, so it runs only when it is named.
    chosen = {NAMES[0], *(arguments.steps or set(NAMES) - {"ray"})}
    try:
        cluster = Cluster(arguments.context, arguments.kubeconfig)
        refuse_cluster_in_use(cluster)
        image = arguments.kube_scheduler_image
        if not image and "way_out" in chosen:
            image = kube_scheduler_image(cluster)
    except Failure as refusal:
        sys.exit(f"Nothing was changed. {refusal}")
    ray = arguments.ray_cluster, arguments.ray_image
    release = Release(cluster, arguments.set, arguments.upgrade_from, image, ray)
    for step in (each for each in STEPS if each.__name__ in chosen):
        print(f"-- {step.__name__}: {step.__doc__}")
        started = time.monotonic()
        try:
            step(release)
        except Exception:
            print(cluster.report(NAMESPACE), cluster.report(JOBS_NAMESPACE), sep="\n")
            traceback.print_exc()
            sys.exit(f"The step {step.__name__} failed. The cluster is left as it is.")
        print(f"   passed in {time.monotonic() - started:.0f} s")
    print(f"All {len(chosen)} steps passed.")


main()
