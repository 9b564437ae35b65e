//! How midwatch machines find, recognise and reach each other. It carries messages and files, and knows
//! nothing of what they mean: no tasks, no loop and no SQL.
//!
//! Everything here runs on one thread, inside a `tokio::task::LocalSet`.

mod discovery;
mod error;
mod identity;
mod mesh;
mod pool;
mod stored;

pub use error::{Error, Result};
pub use identity::{Identity, PeerId, random_word};
pub use mesh::{Body, Card, Config, Incoming, Member, Mesh, PeerState, PeerView, Service, Team, check_name};
pub use pool::{Appended, Backlog, Broker, Delivery, Heard, Listener, Logged, Signed};

/// Machines with different numbers refuse each other.
pub const PROTOCOL: u32 = 1;
/// For one JSON message. A task's whole journal must fit.
pub const MAX_MESSAGE: usize = 64 << 20;
