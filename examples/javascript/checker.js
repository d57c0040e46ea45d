// Hears of each bind, and publishes a check of that pod, with the bind as its cause.
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const env = process.env;
const cluster = env.WAKELINE_CLUSTER ?? "default";
const nats = await connect({
  servers: (env.WAKELINE_LOG ?? "nats://127.0.0.1:4222").split(","),
  user: env.WAKELINE_NATS_USER,
  pass: env.WAKELINE_NATS_PASSWORD,
  maxReconnectAttempts: -1,
});
const js = jetstream(nats);
const stream = `wakeline_events_${cluster}`;

// NATS remembers how far a durable consumer has come, so a restart misses nothing.
await (await jetstreamManager(nats)).consumers.add(stream, {
  durable_name: "checker",
  ack_policy: "explicit",
  filter_subject: `wakeline.${cluster}.events.*.pod.bound`,
});

const consumer = await js.consumers.get(stream, "checker");
for await (const message of await consumer.consume()) {
  const bound = message.json();
  const check = {
    specversion: "1.0",
    type: "check.passed",
    source: "checker",
    id: bound.id, // If this is sent again after a crash, it still counts once.
    subject: bound.subject,
    causes: bound.position,
    traceparent: bound.traceparent,
    data: { node: bound.data.node },
  };
  await js.publish(`wakeline.${cluster}.log.app-checker`, JSON.stringify(check));
  message.ack();
  console.log("checked", bound.subject, "on", bound.data.node);
}
