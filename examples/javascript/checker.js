// Hears of each bind, and publishes a check of that pod, with the bind as its cause.
import { setTimeout as sleep } from "node:timers/promises";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const env = process.env;
const cluster = env.WAKELINE_CLUSTER ?? "default";
const stream = `wakeline_events_${cluster}`;
const nats = await connect({
  servers: (env.WAKELINE_LOG ?? "nats://127.0.0.1:4222").split(","),
  user: env.WAKELINE_NATS_USER,
  pass: env.WAKELINE_NATS_PASSWORD,
  maxReconnectAttempts: -1,
});
const js = jetstream(nats);
const manager = await jetstreamManager(nats);

async function follow() {
  // NATS remembers how far a durable consumer has come, so a restart misses nothing.
  await manager.consumers.add(stream, {
    durable_name: "checker",
    ack_policy: "explicit",
    filter_subject: `wakeline.${cluster}.events.*.pod.bound`,
  });
  const consumer = await js.consumers.get(stream, "checker");
  // If NATS loses its store, the consumer goes too. Without the abort, this would wait for ever.
  const messages = await consumer.consume({ abort_on_missing_resource: true, expires: 5000 });
  for await (const message of messages) {
    const bound = message.json();
    if (!bound.restated) await check(bound);
    message.ack();
  }
}

async function check(bound) {
  const passed = {
    specversion: "1.0",
    type: "check.passed",
    source: "checker",
    id: bound.id, // If this is sent again after a crash, it still counts once.
    subject: bound.subject,
    causes: bound.position,
    traceparent: bound.traceparent,
    data: { node: bound.data.node },
  };
  await js.publish(`wakeline.${cluster}.log.app-checker`, JSON.stringify(passed));
  console.log("checked", bound.subject, "on", bound.data.node);
}

while (!nats.isClosed()) {
  await follow().catch((error) => console.error(error.message));
  await sleep(1000);
}
process.exit(1);
