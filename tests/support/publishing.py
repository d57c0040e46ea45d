"""CloudEvents as any NATS client would write them."""

import json


def cloud_event(id="1", **attributes):
    required = {"specversion": "1.0", "type": "deploy.finished", "source": "ci", "id": id}
    return json.dumps(required | attributes).encode()
