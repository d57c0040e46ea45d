// Prints each event that the relay has, and then each new one.
//   node subscriber.js [NAMESPACE.TYPE]        such as 'shop.>' or '*.pod.bound'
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
let last;

async function follow() {
  // If NATS has lost data, a sequence may now be another event's. Then read all again.
  const kept = last && (await manager.streams.getMessage(stream, { seq: last.seq }));
  if (last && kept?.string() !== last.string()) {
    console.log("starting again");
    last = undefined;
  }
  const consumer = await js.consumers.get(stream, {
    filter_subjects: `wakeline.${cluster}.events.${process.argv[2] ?? ">"}`,
    opt_start_seq: (last?.seq ?? 0) + 1,
  });
  // Without the abort, the client would go on from its old sequence, unchecked.
  for await (last of await consumer.consume({ abort_on_missing_resource: true, expires: 5000 })) {
    const event = last.json();
    if (event.type === "log.started" || event.type === "log.replaced") {
      // A service that keeps state would drop it here, and build it again from what follows.
      console.log(event.type, event.data.reason ?? "");
    } else if (!event.restated) {
      const causes = event.causes ? `after ${event.causes}` : "";
      console.log(event.position, event.type, event.subject ?? "-", causes);
    }
  }
}

while (!nats.isClosed()) {
  await follow().catch((error) => console.error(error.message));
  await sleep(1000);
}
process.exit(1);
