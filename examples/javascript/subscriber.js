// Prints each event that the relay has, and then each new one.
//   node subscriber.js [NAMESPACE.TYPE]        such as 'shop.>' or '*.pod.bound'
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const env = process.env;
const cluster = env.WAKELINE_CLUSTER ?? "default";
const nats = await connect({
  servers: (env.WAKELINE_LOG ?? "nats://127.0.0.1:4222").split(","),
  user: env.WAKELINE_NATS_USER,
  pass: env.WAKELINE_NATS_PASSWORD,
  maxReconnectAttempts: -1,
});

// An ordered consumer needs no acks, and goes on where it was after a lost connection.
const consumer = await jetstream(nats).consumers.get(`wakeline_events_${cluster}`, {
  filter_subjects: `wakeline.${cluster}.events.${process.argv[2] ?? ">"}`,
});

for await (const message of await consumer.consume()) {
  const event = message.json();
  if (event.type === "log.started" || event.type === "log.replaced") {
    // A service that keeps state would drop it here, and build it again from what follows.
    console.log(event.type, event.data.reason ?? "");
  } else if (!event.restated) {
    const causes = event.causes ? `after ${event.causes}` : "";
    console.log(event.position, event.type, event.subject ?? "-", causes);
  }
}
