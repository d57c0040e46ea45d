"""`generateToken`: one Secret for the life of a set, and its value nowhere else."""

import asyncio
import base64
import json

from support.workers import group, in_simulation
from wakeline.services.common.kube.interface import EVENTS, SECRETS, Refused


def token_of(stage):
    found = stage.api.find(SECRETS, "default", "train-token")
    return found and base64.b64decode(found["data"]["auth_token"])


def count_creates(stage):
    calls = []
    stage.intercept("create", SECRETS, lambda name, land: calls.append(name) or land())
    return calls


@in_simulation
async def test_the_token_is_made_once_and_stays_out_of_the_log(stage):
    calls = count_creates(stage)
    await stage.run_set(generateToken=True)
    token, [secret] = token_of(stage), stage.api.items(SECRETS)
    assert len(token) == 64
    assert secret["metadata"]["ownerReferences"][0]["uid"] == stage.found["metadata"]["uid"]
    for suspend in (True, False):
        stage.edit(suspend=suspend)
        await stage.settle()
        calls.clear()
        await asyncio.sleep(100)
        assert (calls, token_of(stage)) == ([], token)
    log = b"".join(entry.data for entry in stage.log.entries)
    assert token not in log and secret["data"]["auth_token"].encode() not in log


@in_simulation
async def test_no_secret_is_made_unasked(stage):
    calls = count_creates(stage)
    await stage.run_set()
    assert calls == []


@in_simulation
async def test_a_secret_that_exists_is_kept_and_one_that_goes_is_made_again(stage):
    data = {"auth_token": base64.b64encode(b"older").decode()}
    stage.api.add(SECRETS, {"metadata": {"name": "train-token"}, "data": data})
    await stage.run_set(group(cpu="100"), generateToken=True)
    assert token_of(stage) == b"older" and stage.condition("TokenReady") == {}
    stage.api.delete(SECRETS, "default", "train-token")
    await stage.until(lambda: token_of(stage), 35)


@in_simulation
async def test_a_refusal_shows_without_the_servers_words(stage):
    def refuse(name, land):
        raise Refused("a webhook quotes the token", 403)

    allow = stage.intercept("create", SECRETS, refuse)
    await stage.run_set(group(cpu="100"), generateToken=True)
    message = "Could not make the Secret train-token: HTTP status 403."
    assert stage.condition("TokenReady")["message"] == message
    assert stage.warnings() == [("TokenFailed", message)]
    assert "quotes" not in json.dumps([stage.found, stage.api.items(EVENTS)])
    allow()
    await stage.until(lambda: token_of(stage) and stage.condition("TokenReady") == {}, 35)
