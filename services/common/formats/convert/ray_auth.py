"""How the nodes of a converted Ray cluster, and a RayJob's submitter, prove who they are."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Struct

from wakeline.events.facts.workers import TOKEN_KEY, token_secret_name
from wakeline.services.common.kube.interface import Json

_MODE, _TOKEN, _TOKEN_PATH = "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"
_BY_KUBERNETES = "RAY_ENABLE_K8S_TOKEN_AUTH"
ACCOUNT_TOKEN_FOLDER = "/var/run/secrets/ray.io/serviceaccount"


class AuthOptions(Struct, rename="camel"):
    mode: Literal["", "disabled", "token"] = ""
    secret_name: str = ""
    by_kubernetes: bool = msgspec.field(default=False, name="enableK8sTokenAuth")


@dataclass(frozen=True)
class Auth:
    """The variables that every node gets. None of them holds a token that the input lacked."""

    env: list[Json] = field(default_factory=list)
    generate_token: bool = False
    mounts_account_token: bool = False
    note: str = ""

    def env_for(self, own: list[Json]) -> list[Json]:
        """Ray prefers the variable to a file, so ours would hide a container's own file."""
        has_file = any(variable.get("name") == _TOKEN_PATH for variable in own)
        return [each for each in self.env if not (has_file and each["name"] == _TOKEN)]


def choose_auth(cluster: str, options: AuthOptions, head_env: list[Json]) -> Auth:
    """Without a mode, Ray's own default holds: 2.61 demands the token, and older ones ignore it."""
    own = {str(variable.get("name")): variable for variable in head_env}
    mode = own.get(_MODE) or (options.mode and {"name": _MODE, "value": options.mode})
    env = [mode] if mode else []
    if mode and str(mode.get("value")).lower() == "disabled":
        return Auth(env)
    if options.by_kubernetes:
        return Auth(
            [mode or {"name": _MODE, "value": "token"}, {"name": _BY_KUBERNETES, "value": "true"}],
            mounts_account_token=True,
            note=f"Keep the roles that grant `ray:write` on the RayCluster {cluster}. "
            "Ray asks Kubernetes about that name, whether or not the object exists.",
        )
    if _TOKEN in own:
        return Auth([*env, own[_TOKEN]])
    if own.keys() & {_TOKEN_PATH, _BY_KUBERNETES}:
        return Auth(env)
    secret = options.secret_name or token_secret_name(cluster)
    token = {"name": _TOKEN, "valueFrom": {"secretKeyRef": {"name": secret, "key": TOKEN_KEY}}}
    if options.secret_name:
        return Auth([*env, token])
    return Auth(
        [*env, token],
        generate_token=True,
        note=f"The controller puts a new token in the Secret {secret}, as {TOKEN_KEY}. "
        f"Clients need it in {_TOKEN}{'' if mode else ' from Ray 2.61 on'}. "
        "For a token of your own, give spec.authOptions.secretName.",
    )
