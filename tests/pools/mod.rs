//! Pools, against real NATS servers on loopback.

mod brokers;
mod faults;
mod measurements;
mod tasks;
